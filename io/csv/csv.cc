#include "tally/io/csv.h"

#include <cmath>
#include <optional>
#include <set>
#include <utility>

#include "tally/io/csv/csv_columns.h"
#include "tally/ops/creation.h"

namespace tally::io {
namespace {

using internal::CsvColumn;
using internal::CsvSheet;

std::set<size_t> CsvColumnsCalled(const CsvSheet& sheet, const std::vector<std::string>& names) {
  std::set<size_t> columns;
  for (const std::string& name : names) columns.insert(sheet.Find(name));
  return columns;
}

std::vector<std::string> CsvFeatureNames(const CsvSheet& sheet, std::optional<size_t> label,
                                         const std::vector<std::string>& ignore) {
  const std::set<size_t> ignored = CsvColumnsCalled(sheet, ignore);
  std::vector<std::string> names;
  for (size_t column = 0; column < sheet.names().size(); ++column) {
    const std::string& name = sheet.names()[column];
    if (column != label && !ignored.contains(column) && !name.empty()) names.push_back(name);
  }
  return names;
}

std::vector<std::string> CsvCategoriesOf(const Table& table, const std::string& column) {
  const auto found = table.categories.find(column);
  return found == table.categories.end() ? std::vector<std::string>() : found->second;
}

void RequireCsvLabels(const CsvSheet& sheet, size_t column, const std::vector<float>& labels) {
  for (size_t row = 0; row < labels.size(); ++row) {
    if (std::isnan(labels[row])) sheet.Fail(sheet.rows()[row], column, "the label is missing");
  }
}

Table ReadCsvTable(const Device& device, const std::filesystem::path& path, CsvOptions options,
                   const Name& name) {
  const Table* like = options.like;
  const std::string label_name = std::move(options.label);
  const bool named_by_like = label_name.empty() && like != nullptr && !like->columns.empty();
  const CsvSheet sheet(path, named_by_like ? like->columns.front() : label_name);
  const internal::CsvColumnReader reader(sheet);
  std::optional<size_t> label;
  if (!label_name.empty()) label = sheet.Find(label_name);
  const std::set<size_t> text = CsvColumnsCalled(sheet, options.text);
  const auto read = [&](size_t column) {
    return text.contains(column) ? reader.ReadText(column) : reader.Read(column);
  };

  Table table;
  table.columns = like != nullptr ? like->columns : CsvFeatureNames(sheet, label, options.ignore);
  const size_t width = table.columns.size();
  // The columns are looked up first, so that a file that lacks one fails before memory is taken.
  std::vector<size_t> sources(width);
  for (size_t i = 0; i < width; ++i) sources[i] = sheet.Find(table.columns[i]);
  std::vector<float> features(sheet.rows().size() * width);
  for (size_t i = 0; i < width; ++i) {
    const std::string& title = table.columns[i];
    const size_t source = sources[i];
    if (source == label) internal::Reject("the label \"", title, "\" is a feature of `like`");
    CsvColumn column =
        like != nullptr ? reader.ReadAs(source, CsvCategoriesOf(*like, title)) : read(source);
    for (size_t row = 0; row < column.values.size(); ++row) {
      features[row * width + i] = column.values[row];
    }
    if (!column.categories.empty()) table.categories[title] = std::move(column.categories);
  }

  const std::string stem =
      name.text().empty() ? path.filename().string() : std::string(name.text().view());
  const auto rows = static_cast<int64_t>(sheet.rows().size());
  if (label) {
    CsvColumn column = like != nullptr && like->labels.defined()
                           ? reader.ReadAs(*label, like->classes)
                           : read(*label);
    RequireCsvLabels(sheet, *label, column.values);
    table.classes = std::move(column.categories);
    const Name labels_name(stem + ".labels", name.where());
    if (table.classes.empty()) {
      table.labels = FromVector(device, column.values, {rows}, labels_name);
    } else {
      const std::vector<int64_t> positions(column.values.begin(), column.values.end());
      table.labels = FromVector(device, positions, {rows}, labels_name);
    }
  }
  table.features = FromVector(device, features, {rows, static_cast<int64_t>(width)},
                              Name(stem + ".features", name.where()));
  return table;
}

}  // namespace

Table LoadCsv(const Device& device, const std::filesystem::path& path, CsvOptions options,
              const Name& name) {
  return internal::ReadWithinMemory(
      path, [&] { return ReadCsvTable(device, path, std::move(options), name); });
}

}  // namespace tally::io
