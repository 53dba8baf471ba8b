#pragma once

#include "api/support/checked.h"

namespace vram::test {

// Finishes all work, then checks the bytes read, the allocator's books and the judge's verdict.
void require_all_is_well(Where where = Where());
// With no block or graph left: a trim must give everything back to the driver.
void require_nothing_leaks(Where where = Where());

}  // namespace vram::test
