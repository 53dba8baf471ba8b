/* An NVRTC that compiles every program to the same few bytes, which the simulator never reads. */

#include <nvrtc.h>
#include <string.h>

static char any_program;
static const char image[] = "no code";

#define GIVE(out, value) \
  { return *(out) = (value), NVRTC_SUCCESS; }
#define COPY(out, text) \
  { return strcpy(out, text), NVRTC_SUCCESS; }

/* clang-format off */
nvrtcResult nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0, NVRTC_SUCCESS; }
const char* nvrtcGetErrorString(nvrtcResult result) { return "an error of the stand-in NVRTC"; }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) GIVE(count, 3)
nvrtcResult nvrtcGetSupportedArchs(int* out) { return out[0] = 75, out[1] = 80, out[2] = 90, NVRTC_SUCCESS; }
nvrtcResult nvrtcCreateProgram(nvrtcProgram* out, const char* source, const char* name, int count,
                               const char* const* headers, const char* const* names) GIVE(out, (nvrtcProgram)&any_program)
nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) GIVE(program, NULL)
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) { return NVRTC_SUCCESS; }
nvrtcResult nvrtcAddNameExpression(nvrtcProgram program, const char* name) { return NVRTC_SUCCESS; }
nvrtcResult nvrtcGetLoweredName(nvrtcProgram program, const char* name, const char** out) GIVE(out, "kernel")
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* bytes) GIVE(bytes, sizeof image)
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* out) COPY(out, image)
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* bytes) GIVE(bytes, sizeof image)
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* out) COPY(out, image)
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* bytes) GIVE(bytes, 1)
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* out) COPY(out, "")
    /* clang-format on */
