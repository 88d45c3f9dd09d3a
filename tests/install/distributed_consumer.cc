// Averages the ranks of a job of two, from outside Tally's build.

#include <tally/distributed/data_parallel.h>

#include <cstdlib>

int main() {
  tally::DataParallel parallel;
  return parallel.Average(parallel.rank()) == 0.5 ? EXIT_SUCCESS : EXIT_FAILURE;
}
