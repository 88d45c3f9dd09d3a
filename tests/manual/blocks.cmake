# Reads the fenced blocks of a Markdown page. Code is kept out of lists, which would split it.

# Sets `blocks` to the line on which each block of `language` begins, and for each such line N,
# `code_N` to the block and `quoted_N` to the file that a comment above it says it is from, if any.
function(read_blocks page language)
  file(READ "${page}" text)
  set(fence "```${language}\n")
  set(lines "")
  set(read "")
  string(FIND "${text}" "${fence}" start)
  while(start GREATER_EQUAL 0)
    string(LENGTH "${fence}" length)
    math(EXPR start "${start} + ${length}")
    string(SUBSTRING "${text}" 0 ${start} before)
    string(SUBSTRING "${text}" ${start} -1 text)
    string(APPEND read "${before}")
    string(REGEX MATCHALL "\n" line_ends "\n${read}")
    list(LENGTH line_ends line)
    list(APPEND lines ${line})

    string(FIND "${text}" "```" end)
    string(SUBSTRING "${text}" 0 ${end} code)
    set(code_${line} "${code}" PARENT_SCOPE)
    string(REGEX MATCH "<!-- quoted from ([^ ]+) -->\n *${fence}$" match "${before}")
    set(quoted_${line} "${CMAKE_MATCH_1}" PARENT_SCOPE)
    string(FIND "${text}" "${fence}" start)
  endwhile()
  set(blocks "${lines}" PARENT_SCOPE)
endfunction()
