// The CSV that RMM's logging_resource_adaptor writes.
#pragma once

#include "report/csv_table.h"
#include "report/importers.h"

namespace vram {

extern const CsvLayout kRmmLayout;

Import import_rmm_rows(CsvTable& table);

}  // namespace vram
