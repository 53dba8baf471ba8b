/* Preloaded into the command, this hides recorded uses from the library, which provokes findings.
 */
#include "vramalloc/vramalloc.h"

vram_status vram_record_use_on(void* ptr, vram_stream* stream) {
  (void)ptr;
  (void)stream;
  return VRAM_OK;
}
