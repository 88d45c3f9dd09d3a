// Where in the Python program a call was made, from the notes that torch.export leaves on it.
#pragma once

#include <string>
#include <string_view>

#include "tally/base/source_line.h"

namespace tally::internal::exported {

// The path of the last module in a list of "key,path,class;...". Empty for the root.
std::string InnermostModule(std::string_view stack);

// The last line of a traceback that is not PyTorch's own, or else the last.
SourceLine InnermostLine(std::string_view traceback);

}  // namespace tally::internal::exported
