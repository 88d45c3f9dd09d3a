// Comparisons, and the operators that choose or place elements.

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "tests/ops/case.h"

namespace tally::testing {
namespace {

using A = const Arguments&;
using V = const HostValues&;

// What Stack makes of the six comparisons, in the order of their header.
Tensor SixComparisons(const Tensor& a, const Tensor& b) {
  const Shape shape = Zip(a, b, Plus).shape;
  return Generate({6, shape[0], shape[1]}, [&](const Index& i) {
    const double u = a.At(i);
    const double v = b.At(i);
    return std::array{u == v, u != v, u<v, u <= v, u> v, u >= v}[i[0]] ? 1 : 0;
  });
}

template <typename Other>
NDArray CompareSixWays(const NDArray& a, const Other& b) {
  return Stack({Equal(a, b), NotEqual(a, b), a<b, a <= b, a> b, a >= b});
}

void AddComparisons(Table& table) {
  Case row = {.name = "comparisons",
              .inputs = {kMatrix, {{19}}},
              .call = [](A x) { return CompareSixWays(x[0], x[1]); },
              .reference = [](V x) { return SixComparisons(x[0], x[1]); },
              .types = kAllTypes,
              .result_type = DType::kBool,
              .differentiable = false,
              .large = 900};
  table.Add(row);

  const std::vector<double> special = {NAN, INFINITY, -INFINITY, 0, -0.0};
  Case extremes = row;
  extremes.name = "comparisons of extremes";
  extremes.inputs = {{.shape = {5, 1}, .values = special}, {.shape = {5}, .values = special}};
  extremes.types = kFloats;
  extremes.large = 0;
  table.Add(extremes);

  static constexpr std::array<double, 7> kPivots = {1, 1.5, -1.5, 300, -INFINITY, 1e30, NAN};
  row.name = "comparisons with numbers";
  row.inputs = {{{kN, 7}}};
  row.call = [](A x) {
    std::vector<NDArray> results;
    results.reserve(kPivots.size());
    for (const double number : kPivots) results.push_back(CompareSixWays(x[0], number));
    return Stack(results);
  };
  row.reference = [](V x) {
    Tensor all{{kPivots.size(), 6, x.n, 7}};
    for (const double number : kPivots) {
      const Tensor part = SixComparisons(x[0], {{}, {number}});
      all.values.insert(all.values.end(), part.values.begin(), part.values.end());
    }
    return all;
  };
  row.large = 0;
  table.Add(row);

  row.name = "comparisons with a number on the left";
  row.call = [](A x) {
    return Stack({Equal(x[0], 1), NotEqual(x[0], 1), 1 < x[0], 1 <= x[0], 1 > x[0], 1 >= x[0]});
  };
  row.reference = [](V x) { return SixComparisons({{}, {1}}, x[0]); };
  table.Add(row);

  const Input integers = {.shape = {19}, .dtype = DType::kInt64};
  const Call less = [](A x) { return Less(x[0], x[1]); };
  table.Refuse({"float32 and int64", {kMatrix, integers}, less});
  table.Refuse({"(compare): shapes [5, 19] and [4] cannot be broadcast", {kMatrix, {{4}}}, less});
  table.Refuse({"too large to be exact", {integers}, [](A x) { return Equal(x[0], 1e17); }});
}

Tensor Chosen(const Tensor& condition, const Tensor& a, const Tensor& b) {
  return Generate(Zip(Zip(condition, a, Plus), b, Plus).shape,
                  [&](const Index& i) { return condition.At(i) != 0 ? a.At(i) : b.At(i); });
}

void AddWhere(Table& table) {
  const Call where = [](A x) { return Where(x[0], x[1], x[2]); };
  const Reference reference = [](V x) { return Chosen(x[0], x[1], x[2]); };
  const Input mask = {.shape = {kN, 19}, .dtype = DType::kBool};
  table.Add({.name = "where",
             .inputs = {mask, kMatrix, kMatrix},
             .call = where,
             .reference = reference,
             .types = kAllTypes,
             .large = 900});
  table.Add({"where, stretching all three",
             {{.shape = {5}, .dtype = DType::kBool, .values = {1, 0}}, {{kN, 1}}, {{2, 1, 1}}},
             where,
             reference});
  table.Add({.name = "where with numbers",
             .inputs = {mask, kMatrix},
             .call = [](A x) { return Where(x[0], x[1], 2) * Where(x[0], 3, x[1]); },
             .reference =
                 [](V x) {
                   return Zip(x[0], x[1], [](double c, double v) { return v * (c != 0 ? 3 : 2); });
                 },
             .types = kNumbers});
  table.Refuse({"(where): the condition is float32", {kMatrix, kMatrix, kMatrix}, where});
  table.Refuse({"float32 and bool", {mask, kMatrix, mask}, where});
  table.Refuse(
      {"(where): bool cannot hold the number 2", {mask}, [](A x) { return Where(x[0], x[0], 2); }});
}

Tensor Concatenated(const std::vector<Tensor>& parts, int axis) {
  Index sizes(parts[0].shape.dims().begin(), parts[0].shape.dims().end());
  sizes[axis] = 0;
  for (const Tensor& part : parts) sizes[axis] += part.shape[axis];
  return Generate(Shape(sizes), [&](Index i) {
    size_t part = 0;
    while (i[axis] >= parts[part].shape[axis]) i[axis] -= parts[part++].shape[axis];
    return parts[part].At(i);
  });
}

void AddJoins(Table& table) {
  const Call columns = [](A x) { return Concat(x.arrays, -1, "named"); };
  table.Add({.name = "concat of columns",
             .inputs = {kMatrix, {{kN, 1}}, {{kN, 0}}, {{kN, 3}}},
             .call = columns,
             .reference = [](V x) { return Concatenated(x.tensors, 1); },
             .types = kAllTypes,
             .large = 900});
  table.Add({"concat with a repeated array",
             {{{kN, 2, 3}}, {{1, 2, 3}}},
             [](A x) { return Concat({x[0], x[1], x[0]}); },
             [](V x) { return Concatenated({x[0], x[1], x[0]}, 0); }});
  table.Add({"stack along a middle axis",
             {{{kN, 3}}, {{kN, 3}}},
             [](A x) { return Stack(x.arrays, -2); },
             [](V x) {
               return Generate({x.n, 2, 3},
                               [&](const Index& i) { return x.tensors[i[1]].At({i[0], i[2]}); });
             }});
  table.Add({"stack of scalars",
             {{{}}, {{}}},
             [](A x) { return Stack({x[0], x[1]}); },
             [](V x) { return Tensor{{2}, {x[0].values[0], x[1].values[0]}}; }});

  const Call stack = [](A x) { return Stack(x.arrays, 2); };
  table.Refuse({"(concat): there are no arrays", {}, columns});
  table.Refuse({"(concat): array 0 is [], so the result has no axis -1", {{{}}}, columns});
  table.Refuse({"array 1 is [4, 2], but array 0 is [5, 19]; they may differ only in axis 1",
                {kMatrix, {{4, 2}}},
                columns});
  table.Refuse({"array 1 is [5], but array 0 is [5, 19]", {kMatrix, {{5}}}, columns});
  table.Refuse({"float32 and int32", {{{2}}, {.shape = {2}, .dtype = DType::kInt32}}, columns});
  table.Refuse({"(stack): array 1 is [5, 2], but array 0 is [5, 19]", {kMatrix, {{5, 2}}}, stack});
  table.Refuse({"(stack): array 0 is [3], so the result has no axis 2", {{{3}}}, stack});
}

Tensor WithRowsSet(V x) {
  Tensor result = x[0];
  const int64_t length = result.shape[0];
  const int64_t width = result.shape.num_elements() / length;
  for (int64_t i = 0; i < std::ssize(x[1].values); ++i) {
    const int64_t row = (static_cast<int64_t>(x[1].values[i]) + length) % length;
    std::copy_n(x[2].values.begin() + i * width, width, result.values.begin() + row * width);
  }
  return result;
}

void AddIndexedWrites(Table& table) {
  const Call set = [](A x) {
    SetRows(x[0], x[1], x[2]);
    return x[0];
  };
  const Input slots = {{kN}, -9, 8, DType::kInt64};
  table.Add({.name = "set rows",
             .inputs = {{{9, 3, 7}}, slots, {{kN, 3, 7}}},
             .call = set,
             .reference = WithRowsSet,
             .types = kAllTypes,
             .differentiable = false,
             .large = kLarge});
  table.Add({.name = "set elements of a temporary",
             .inputs = {{{300}}, {{kN, 2}, -300, 299, DType::kInt32}, {{kN, 2}}},
             .call =
                 [](A x) {
                   const NDArray copy = x[0] * 1;
                   SetRows(copy, x[1], x[2]);
                   return copy * 1;
                 },
             .reference = WithRowsSet,
             .differentiable = false});
  table.Refuse({"(set_rows): the rows are [5, 2], but indices [5] into [9, 3] expect [5, 3]",
                {{{9, 3}}, slots, {{kN, 2}}},
                set});
  table.Refuse({"float32 and int64", {{{9}}, slots, slots}, set});
  table.Refuse({"the indices are float32", {{{9}}, {{2}}, {{2}}}, set});

  const Reference one_hot = [](V x) {
    return Generate({x.n, 2, 5}, [&](const Index& i) {
      return x[0].At({i[0], i[1]}) == static_cast<double>(i[2]) ? 1 : 0;
    });
  };
  const Call five = [](A x) { return OneHot(x[0], 5); };
  table.Add({.name = "one-hot",
             .inputs = {{{kN, 2}, 0, 4}},
             .call = five,
             .reference = one_hot,
             .types = {DType::kInt64, DType::kInt32, DType::kUInt8},
             .result_type = DType::kFloat32,
             .differentiable = false,
             .large = kLarge});
  table.Add({.name = "one-hot as bool",
             .inputs = {{{kN, 2}, 0, 4, DType::kInt64}},
             .call = [](A x) { return OneHot(x[0], 5, DType::kBool); },
             .reference = one_hot,
             .types = {DType::kBool},
             .differentiable = false});
  table.Refuse({"(one_hot): the labels are float32", {kMatrix}, five});
  table.Refuse({"there are 0 classes", {slots}, [](A x) { return OneHot(x[0], 0); }});
  table.Refuse({.message = "(one_hot): position 1 has label -1, but there are 5 classes",
                .inputs = {{.shape = {3}, .dtype = DType::kInt64, .values = {4, -1, 5}}},
                .call = five,
                .by_kernel = true});
}

void AddAlongAxisCases(Table& table) {
  // Calls visit(position in the indices, position that it picks) for axis 1.
  const auto for_each_pick = [](const HostValues& x, const auto& visit) {
    ForEachIndex(x[1].shape, [&](const Index& i) {
      const int64_t length = x[0].shape[1];
      const int64_t index = (static_cast<int64_t>(x[1].At(i)) + length) % length;
      visit(i, (i[0] * length + index) * x[0].shape[2] + i[2]);
    });
  };
  const auto scattered = [=](bool adds) {
    return [=](const HostValues& x) {
      Tensor result = x[0];
      for_each_pick(x, [&](const Index& i, int64_t at) {
        result.values[at] = x[2].At(i) + (adds ? result.values[at] : 0);
      });
      return result;
    };
  };
  const Input base = {{kN, 4, 3}};
  const Input picks = {{kN, 5, 2}, -4, 3, DType::kInt64};
  const Call take = [](A x) { return TakeAlongAxis(x[0], 1, x[1]); };
  const Call put = [](A x) { return PutAlongAxis(x[0], -2, x[1], x[2]); };
  const Call add = [](A x) { return AddAlongAxis(x[0], 1, x[1], x[2]); };
  table.Add({.name = "take along an axis",
             .inputs = {base, picks},
             .call = take,
             .reference =
                 [=](const HostValues& x) {
                   Tensor result{x[1].shape};
                   for_each_pick(x, [&](const Index&, int64_t at) {
                     result.values.push_back(x[0].values[at]);
                   });
                   return result;
                 },
             .types = kAllTypes,
             .large = 1700});
  table.Add({.name = "put along an axis",
             .inputs = {base, picks, {{kN, 6, 2}}},
             .call = put,
             .reference = scattered(false),
             .types = kAllTypes});
  table.Add({.name = "add along an axis",
             .inputs = {base, picks, {{kN, 5, 2}}},
             .call = add,
             .reference = scattered(true),
             .types = kNumbers,
             .large = 1700});
  table.Add({"add a scalar along an axis",
             {base, {{kN, 2, 3}, 0, 3, DType::kInt32}, {{}}},
             add,
             scattered(true)});

  const Input bad = {.shape = {kN, 1, 1}, .dtype = DType::kInt64, .values = {0, -4, 4}};
  table.Refuse({"(take_along_axis): the indices are float32", {base, base}, take});
  table.Refuse({"the indices are [5, 5, 2], but must have the axes of the input [5, 4, 1]",
                {{{kN, 4, 1}}, picks},
                take});
  table.Refuse({"(put_along_axis): the values are [5, 4, 3]", {base, picks, base}, put});
  table.Refuse({"(add_along_axis): the operands are float32 and int64", {base, picks, picks}, add});
  for (const Call call : {take, add}) {
    table.Refuse({.message = "index 4 at position 2 is out of range for axis 1 of shape [5, 4, 3]",
                  .inputs = {base, bad, base},
                  .call = call,
                  .by_kernel = true});
  }
}

// The first `count` values along `axis` in order, or their positions.
Reference FirstSorted(int axis, int64_t count, bool descending, bool positions) {
  return [=](const HostValues& x) {
    Index sizes(x[0].shape.dims().begin(), x[0].shape.dims().end());
    const int64_t length = std::exchange(sizes[axis], count);
    const int sign = descending ? -1 : 1;
    return Generate(Shape(sizes), [&](Index i) {
      const int64_t rank = i[axis];
      std::vector<std::tuple<int, double, int64_t>> line;
      for (i[axis] = 0; i[axis] < length; ++i[axis]) {
        const double value = x[0].At(i);
        line.emplace_back(std::isnan(value) ? sign : 0, std::isnan(value) ? 0 : sign * value,
                          i[axis]);
      }
      std::ranges::nth_element(line, line.begin() + rank);
      i[axis] = std::get<2>(line[rank]);
      return positions ? static_cast<double>(i[axis]) : x[0].At(i);
    });
  };
}

void AddSorts(Table& table) {
  table.Add(
      {"sort", {kMatrix}, [](A x) { return Sort(x[0]).values; }, FirstSorted(1, 19, false, false)});
  table.Add({"top k of columns",
             {{{7, kN}}},
             [](A x) { return TopK(x[0], 3, 0).values; },
             FirstSorted(0, 3, true, false)});
  const auto add = [&](const char* name, const Input& input, Call call, const Reference& reference,
                       const std::vector<DType>& types) {
    table.Add({.name = name,
               .inputs = {input},
               .call = call,
               .reference = reference,
               .types = types,
               .result_type = DType::kInt64,
               .differentiable = false});
  };
  const Input special = {.shape = {kN, 11},
                         .values = {1, NAN, 0, -0.0, INFINITY, -NAN, -INFINITY, 1, -2}};
  add(
      "order of special values", special, [](A x) { return Sort(x[0]).indices; },
      FirstSorted(1, 11, false, true), kFloats);
  add(
      "descending order of special values", special,
      [](A x) { return Sort(x[0], 1, SortOrder::kDescending).indices; },
      FirstSorted(1, 11, true, true), kFloats);
  add(
      "positions of the least", {{kN, 75}},
      [](A x) { return TopK(x[0], 21, -1, SortOrder::kAscending).indices; },
      FirstSorted(1, 21, false, true), kAllTypes);
  add("position of the greatest", {{kN, 300}}, [](A x) { return TopK(x[0], 1).indices; },
      FirstSorted(1, 1, true, true), {DType::kInt32});
  table.cases.back().large = 15;
  table.Refuse({"(top_k): k is 20, but must be from 0 to the 19", {kMatrix}, [](A x) {
                  return TopK(x[0], 20).values;
                }});
  table.Refuse(
      {"(sort): shape [5, 19] has no axis 2", {kMatrix}, [](A x) { return Sort(x[0], 2).values; }});
}

}  // namespace

void AddSelectionCases(Table& table) {
  AddComparisons(table);
  AddWhere(table);
  AddJoins(table);
  AddIndexedWrites(table);
  AddAlongAxisCases(table);
  AddSorts(table);
}

}  // namespace tally::testing
