// The `tally` command: its arguments and its exit codes.

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <exception>
#include <filesystem>
#include <iostream>
#include <optional>
#include <string>

#include "command/diff.h"
#include "command/json.h"
#include "command/plan.h"
#include "tally/base/message.h"
#include "tally/base/write_file.h"
#include "tally/io/read_profile.h"

namespace tally::command {
namespace {

enum Status { kSuccess = 0, kFailedCheck = 1, kCannotRun = 2 };

struct Arguments {
  bool json = false;
  PlanOptions plan;
  std::optional<std::string> html;
  std::string profile;
  std::string new_profile;
  std::string tolerance = "0%";
};

void WritePage(const internal::Profile& profile, const std::filesystem::path& page) {
  internal::WriteFile(page, [&](std::ostream& out) { internal::WriteHtml(profile, out); });
}

void RequireOtherFile(const std::filesystem::path& page, const std::filesystem::path& source) {
  if (std::error_code ignored; std::filesystem::equivalent(page, source, ignored))
    internal::Reject("the page would replace ", source.string(), ". Give --html another name.");
}

Status RunPlan(const Arguments& arguments) {
  if (arguments.html) RequireOtherFile(*arguments.html, arguments.plan.model);
  const Plan plan = MakePlan(arguments.plan);
  if (arguments.html) WritePage(plan.profile, *arguments.html);
  (arguments.json ? PrintPlanAsJson : PrintPlan)(plan, std::cout);
  return arguments.plan.budget && plan.NothingFits() ? kFailedCheck : kSuccess;
}

Status RunDiff(const Arguments& arguments) {
  const Tolerance tolerance(arguments.tolerance);
  const internal::Profile before = internal::ReadProfile(arguments.profile);
  const auto devices = Diff(before, internal::ReadProfile(arguments.new_profile), tolerance);
  (arguments.json ? PrintDiffAsJson : PrintDiff)(devices, std::cout);
  return AllPass(devices) ? kSuccess : kFailedCheck;
}

Status RunReport(const Arguments& arguments) {
  const internal::Profile profile = internal::ReadProfile(arguments.profile);
  const std::string page =
      arguments.html.value_or(std::filesystem::path(arguments.profile).replace_extension("html"));
  RequireOtherFile(page, arguments.profile);
  WritePage(profile, page);
  const internal::Profile::Device& fullest = profile.Fullest();
  if (arguments.json) {
    PrintJson({{"html", page}, {"device", fullest.name}, {"peak_bytes", fullest.stats.peak_bytes}},
              std::cout);
  } else {
    std::cout << "Wrote " << page << '\n';
  }
  return kSuccess;
}

CLI::App* AddSubcommand(CLI::App& app, const char* name, const char* description,
                        const char* footer, Arguments& arguments) {
  CLI::App* command = app.add_subcommand(name, description)->footer(footer);
  command->add_flag("--json", arguments.json, "Print JSON in place of text");
  return command;
}

CLI::App* AddPlan(CLI::App& app, Arguments& arguments) {
  PlanOptions& options = arguments.plan;
  CLI::App* plan = AddSubcommand(
      app, "plan", "Say what training a PyTorch model needs, and what fits",
      "It works by dry runs, so it reads no weights and needs no GPU. It exits with 1 if no batch\n"
      "fits the --budget. Its JSON is also a profile, for `tally diff` and `tally report`.\n\n"
      "Example:\n  tally plan model.pt2 --shape 8x128 --budget 2GiB --html plan.html",
      arguments);
  plan->add_option("model", options.model, "A file of torch.export.save")
      ->required()
      ->type_name("FILE");
  plan->add_option("--batch", options.batch, "The first dynamic axis. By default, the example's.")
      ->check([](const std::string& text) {
        int64_t batch = 0;
        const auto parsed = std::from_chars(text.data(), text.data() + text.size(), batch);
        const bool is_sound = *parsed.ptr == '\0' && batch > 0 && text[0] != '0';
        return is_sound ? "" : "\"" + text + "\" is not a positive whole number";
      })
      ->type_name("N");
  plan->add_option("--shape", options.shapes,
                   "An input's sizes: 8x128, input_ids=8x128, or 128 without\n"
                   "the batch. Repeat it for further inputs.")
      ->allow_extra_args(false)
      ->type_name("SIZES");
  plan->add_option("--loss", options.loss,
                   "On the first output: cross_entropy, bce, mse, l1, huber\n"
                   "or mean. By default, one that suits the output.")
      ->type_name("NAME");
  plan->add_option("--optimizer", options.optimizer,
                   "sgd, momentum, rmsprop, adam or adamw, the default")
      ->type_name("NAME");
  plan->add_option("--budget", options.budget,
                   "For the largest batch: 2GiB, 1.5GB, 800MiB. By default,\n"
                   "what this machine has free, or 16GiB on a GPU.")
      ->type_name("BYTES");
  plan->add_option("--device", options.device, "cpu, the default, or gpu")->type_name("NAME");
  plan->add_option("--html", arguments.html, "Also write the plan as a page")->type_name("FILE");
  return plan;
}

CLI::App* AddDiff(CLI::App& app, Arguments& arguments) {
  CLI::App* diff = AddSubcommand(
      app, "diff", "Compare the peaks of two profiles, and fail if one has grown",
      "A profile comes from Profiler::WriteJson or `tally plan --json`. It exits with 1 if the\n"
      "peak of any device has grown past the tolerance.\n\n"
      "Example:\n  tally diff old.json new.json --tolerance 1%",
      arguments);
  diff->add_option("old", arguments.profile, "The profile to keep to")
      ->required()
      ->type_name("FILE");
  diff->add_option("new", arguments.new_profile, "The profile to check")
      ->required()
      ->type_name("FILE");
  diff->add_option("--tolerance", arguments.tolerance,
                   "By how much a peak may grow: 1%, 16MiB. By default, 0.")
      ->type_name("AMOUNT");
  return diff;
}

void AddReport(CLI::App& app, Arguments& arguments) {
  CLI::App* report = AddSubcommand(app, "report", "Turn a profile into a page that works offline",
                                   "Example:\n  tally report profile.json", arguments);
  report
      ->add_option("profile", arguments.profile, "From Profiler::WriteJson or `tally plan --json`")
      ->required()
      ->type_name("FILE");
  report
      ->add_option("-o,--html", arguments.html,
                   "The page. By default, the profile's name with .html.")
      ->type_name("FILE");
}

Status Run(int argc, char** argv) {
  CLI::App app("Says what a model needs of memory, what has changed, and what to change.", "tally");
  app.set_version_flag("--version", "tally " TALLY_VERSION);
  app.footer(
      "`tally SUBCOMMAND --help` gives its options.\n\n"
      "Exit codes: 0 success, 1 a failed check, 2 wrong usage or a file that cannot be used.");
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(32);
  Arguments arguments;
  const CLI::App* plan = AddPlan(app, arguments);
  const CLI::App* diff = AddDiff(app, arguments);
  AddReport(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kSuccess;
  } catch (const CLI::ParseError& error) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    internal::Reject(error.what(), "\nSee `tally ",
                     chosen.empty() ? "" : chosen[0]->get_name() + " ", "--help`.");
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kCannotRun;
  }
  if (plan->parsed()) return RunPlan(arguments);
  return diff->parsed() ? RunDiff(arguments) : RunReport(arguments);
}

}  // namespace
}  // namespace tally::command

int main(int argc, char** argv) {
  try {
    const int status = tally::command::Run(argc, argv);
    if (!std::cout.flush()) throw tally::IoError("cannot write to the standard output");
    return status;
  } catch (const std::exception& error) {
    std::cerr << "tally: " << error.what() << '\n';
    return tally::command::kCannotRun;
  }
}
