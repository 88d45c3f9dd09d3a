# Joins the files of profiler/report/page into one string, in a header that the profiler includes.

set(page_dir "${PROJECT_SOURCE_DIR}/profiler/report/page")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${page_dir}/report.html")
file(READ "${page_dir}/report.html" page)
foreach(part IN ITEMS report.css common.js summary.js timeline.js owners.js report.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${page_dir}/${part}")
  file(READ "${page_dir}/${part}" text)
  string(REPLACE "{{${part}}}" "${text}" page "${page}")
endforeach()
file(CONFIGURE OUTPUT generated/report_page.h @ONLY CONTENT [[
#pragma once
namespace tally::internal {
inline constexpr char kReportPage[] = R"page(@page@)page";
}
]])
target_include_directories(tally_profiler PRIVATE "${PROJECT_BINARY_DIR}/generated")
