#include "tally/backend/cuda/launch.h"
