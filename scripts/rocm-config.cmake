# Answers ggml's find_package calls for hip, hipblas and rocblas; see build-hip-backend. ROCm's own
# files expect to be installed, and ask for packages that the backend does not use.

set(hip_VERSION ${ROCM_VERSION})
if(NOT TARGET hip::host)
    foreach(name hip::host hip::device roc::hipblas roc::rocblas)
        add_library(${name} INTERFACE IMPORTED)
    endforeach()
    target_compile_definitions(hip::host INTERFACE __HIP_PLATFORM_AMD__)
    target_link_libraries(hip::host INTERFACE ${ROCM_LIB_DIR}/libamdhip64.so)
    target_link_libraries(roc::hipblas INTERFACE ${ROCM_LIB_DIR}/libhipblas.so)
    target_link_libraries(roc::rocblas INTERFACE ${ROCM_LIB_DIR}/librocblas.so)
    # Without the higher threshold, ROCm 7's compiler leaves hot loops rolled, and prefill is up to
    # three times slower.
    target_compile_options(hip::device INTERFACE "SHELL:-x hip" --offload-arch=gfx1151
        "SHELL:-mllvm --amdgpu-unroll-threshold-local=600" -w)
endif()
