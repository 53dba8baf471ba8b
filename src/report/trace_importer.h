// Our own CSV traces, and the recordings that the library writes in that format.
#pragma once

#include "report/csv_table.h"
#include "report/importers.h"

namespace vram {

extern const CsvLayout kTraceLayout;

Import import_trace_rows(CsvTable& table);

}  // namespace vram
