// Linked in place of the simulator.

#include "tests/cuda_sim/controls.h"

namespace tally::sim {

Controls* Get() { return nullptr; }

}  // namespace tally::sim
