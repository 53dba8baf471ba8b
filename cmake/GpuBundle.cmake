# The install component gpu-bundle: the GPU check, with every library it needs but glibc and the
# driver. Installing also drops the build tree's search paths, which lead to the simulator.
set(programs gpu_check conformance_test vramalloc_bench)
add_custom_target(gpu_bundle_programs DEPENDS ${programs} sim_driver sim_runtime)

set(bundled COMPONENT gpu-bundle EXCLUDE_FROM_ALL)
install(TARGETS ${programs} RUNTIME_DEPENDENCY_SET gpu_bundle RUNTIME DESTINATION bin ${bundled})
install(RUNTIME_DEPENDENCY_SET gpu_bundle
        PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|m|dl|rt|pthread|cuda|cudart|vramalloc)\\.so)"
        LIBRARY DESTINATION lib ${bundled})
install(TARGETS vramalloc LIBRARY DESTINATION lib ${bundled} NAMELINK_SKIP)
install(TARGETS sim_driver sim_runtime LIBRARY DESTINATION lib/vramalloc/sim ${bundled} NAMELINK_SKIP)
install(PROGRAMS src/gpucheck/run.sh DESTINATION . RENAME run ${bundled})
install(FILES LICENSE docs/gpu-check.md DESTINATION . ${bundled})
