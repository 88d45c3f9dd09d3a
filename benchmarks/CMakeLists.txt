# libtorch/ is a project of its own, since it needs libtorch.

find_package(benchmark REQUIRED)
include_directories("${PROJECT_SOURCE_DIR}")
set(libraries tally::tally absl::flags absl::flags_parse absl::str_format absl::strings)

add_library(tally_workloads OBJECT tally_bench/nets.cc tally_bench/timing.cc tally_bench/workloads.cc)
target_link_libraries(tally_workloads PRIVATE tally::tally)
tally_compile_in_units(tally_workloads)

# tally_bench_sim has the simulator in its place.
add_library(tally_real_card OBJECT ../tests/cuda_sim/real_card.cc)
target_link_libraries(tally_real_card PRIVATE tally::tally)

add_executable(tally_bench tally_bench/main.cc)
target_link_libraries(tally_bench PRIVATE tally_workloads tally_real_card ${libraries})
if(TALLY_BUILD_TESTS)
  foreach(workload tiny_op gluon_mlp mnist_mlp wide_mlp lenet resnet8 lstm transformer
      mnist_epoch tiny_gpt2)
    add_test(NAME Bench.Reports.${workload} COMMAND tally_bench ${workload} 2 0.01)
    set_tests_properties(Bench.Reports.${workload} PROPERTIES LABELS benchmarks TIMEOUT 300
      PASS_REGULAR_EXPRESSION "^{\"framework\":\"tally\",\"workload\":\"${workload}\",.*}\n$")
  endforeach()
  add_test(NAME Bench.TakesEagerAnywhere COMMAND tally_bench gluon_mlp --eager 2 0.01)
  add_test(NAME Bench.TakesOtherSizes COMMAND tally_bench transformer 2 0.01 --batch=1 --odd_widths)
  add_test(NAME Bench.TakesBfloat16 COMMAND tally_bench transformer 2 0.01 --batch=2 --bfloat16)
  add_test(NAME Compare.ReportsRatiosToTheBest
    COMMAND python3 "${PROJECT_SOURCE_DIR}/tests/scripts/race_test.py")
  set_tests_properties(Bench.TakesEagerAnywhere Bench.TakesOtherSizes Bench.TakesBfloat16
    Compare.ReportsRatiosToTheBest PROPERTIES LABELS benchmarks TIMEOUT 300)
endif()

add_executable(fma_peak fma_peak/main.cc)
target_link_libraries(fma_peak PRIVATE tally_internal)

add_executable(convolutions convolutions/main.cc)
target_link_libraries(convolutions PRIVATE tally_internal ${libraries})

add_executable(history_cost history_cost/main.cc)
target_link_libraries(history_cost PRIVATE tally_workloads ${libraries})

add_executable(at_scale at_scale/main.cc)
target_link_libraries(at_scale PRIVATE ${libraries})
if(TALLY_BUILD_TESTS AND NOT TALLY_SANITIZE)
  add_test(NAME AtScale.AMillionNodesFitIn400MiB COMMAND at_scale chain)
  add_test(NAME AtScale.EagerStepsAreFlat COMMAND at_scale training --steps=50000)
  add_test(NAME AtScale.CapturedStepsAreFlat COMMAND at_scale training --steps=50000 --captured)
  set_tests_properties(AtScale.AMillionNodesFitIn400MiB AtScale.EagerStepsAreFlat
    AtScale.CapturedStepsAreFlat PROPERTIES LABELS benchmarks TIMEOUT 300)
endif()

add_executable(fitted_step memory/fitted_step.cc)
target_link_libraries(fitted_step PRIVATE ${libraries})

add_executable(whole_job memory/whole_job.cc)
target_link_libraries(whole_job PRIVATE ${libraries})
if(TALLY_BUILD_TESTS AND NOT TALLY_SANITIZE)
  add_test(NAME WholeJob.DecoderStaysInItsBudget COMMAND whole_job decoder --small)
  add_test(NAME WholeJob.RecurrentStaysInItsBudget COMMAND whole_job recurrent --small --eager)
  set_tests_properties(WholeJob.DecoderStaysInItsBudget WholeJob.RecurrentStaysInItsBudget
    PROPERTIES LABELS benchmarks TIMEOUT 300)
endif()

add_executable(exported_models exported/main.cc exported/turns.cc)
target_link_libraries(exported_models PRIVATE tally_workloads ${libraries})
tally_compile_in_units(exported_models)

if(TARGET tally::distributed)
  add_executable(two_ranks two_ranks/main.cc)
  target_link_libraries(two_ranks PRIVATE tally_workloads tally::distributed ${libraries})
endif()

set(published "${CMAKE_CURRENT_SOURCE_DIR}/gluon_profile/published")
add_executable(gluon_profile gluon_profile/compare.cc gluon_profile/main.cc)
target_compile_definitions(gluon_profile PRIVATE "TALLY_PUBLISHED_DIR=\"${published}\"")
target_link_libraries(gluon_profile PRIVATE ${libraries})
tally_compile_in_units(gluon_profile)
# Tensordot's products take minutes under a sanitizer.
if(TALLY_BUILD_TESTS AND NOT TALLY_SANITIZE)
  add_test(NAME GluonProfile.MatchesThePublishedTables COMMAND gluon_profile)
  add_test(NAME GluonProfile.FailsOnAMismatch COMMAND "${CMAKE_COMMAND}"
    "-DPROGRAM=$<TARGET_FILE:gluon_profile>" "-DPUBLISHED_DIR=${published}"
    "-DWORK_DIR=${CMAKE_CURRENT_BINARY_DIR}/mismatch"
    -P "${PROJECT_SOURCE_DIR}/tests/scripts/gluon_mismatch_test.cmake")
  set_tests_properties(GluonProfile.MatchesThePublishedTables GluonProfile.FailsOnAMismatch
    PROPERTIES LABELS benchmarks TIMEOUT 300)
endif()

if(TALLY_BUILD_TESTS AND TALLY_WITH_CUDA AND NOT TALLY_SANITIZE)
  tally_add_script_test(CpuProgram.LeavesCudaAlone scripts/cpu_start_test.cmake
    "-DPROGRAM=$<TARGET_FILE:tally_bench>")

  tally_add_simulated(gluon_profile)
  tally_add_simulated(tally_bench)
  add_test(NAME GluonProfile.MatchesOnTheSimulator COMMAND gluon_profile_sim
    --device gpu --tables gluon "${CMAKE_CURRENT_BINARY_DIR}/simulated")
  file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/simulated")
  add_test(NAME Bench.RunsOnTheSimulator COMMAND tally_bench_sim gluon_mlp 2 0.01 --device=gpu)
  set_tests_properties(GluonProfile.MatchesOnTheSimulator Bench.RunsOnTheSimulator
    PROPERTIES LABELS cuda-sim TIMEOUT 300)
  set_tests_properties(Bench.RunsOnTheSimulator PROPERTIES
    PASS_REGULAR_EXPRESSION ",\"kernel_launches\":[1-9][0-9]*,\"host_waits\":0}\n$")
  set_tests_properties(GluonProfile.MatchesOnTheSimulator PROPERTIES
    PASS_REGULAR_EXPRESSION
      "own resource:cudnn_dropout_state.*own resource:temp_space.*nvml_amend.*\n23 rows match, 0 do"
    FAIL_REGULAR_EXPRESSION "gluon_profile: ")

  # From a batch of 5 on, the transformer's sums take as many launches as with its own, of 16.
  add_test(NAME Launches.MnistMlpTakesAtMost16 COMMAND tally_bench_sim mnist_mlp 1 0.001
    --device=gpu)
  add_test(NAME Launches.TransformerTakesAtMost80 COMMAND tally_bench_sim transformer 1 0.001
    --device=gpu --batch=5)
  set_tests_properties(Launches.MnistMlpTakesAtMost16 PROPERTIES LABELS cuda-sim TIMEOUT 300
    PASS_REGULAR_EXPRESSION "\"kernel_launches\":([1-9]|1[0-6]),\"host_waits\":0}")
  set_tests_properties(Launches.TransformerTakesAtMost80 PROPERTIES LABELS cuda-sim TIMEOUT 300
    PASS_REGULAR_EXPRESSION "\"kernel_launches\":([1-7][0-9]?|80),\"host_waits\":0}")
endif()

# Each source file is a micro-benchmark of the same name.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM program)
  add_executable(${program} "${source}")
  target_link_libraries(${program} PRIVATE tally::tally tally_internal benchmark::benchmark_main)
endforeach()
# Built only when asked for, and not linted, to spare CI's time.
set_target_properties(reading PROPERTIES EXCLUDE_FROM_ALL ON EXPORT_COMPILE_COMMANDS OFF)
