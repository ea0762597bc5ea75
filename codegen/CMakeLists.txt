rnnc_add_compiler_library(rnnc_cuda
  SOURCES cuda/expressions.cpp cuda/plan_export.cpp cuda/prelude.cpp cuda/printer.cpp
  LINK rnnc_lower_passes)

rnnc_add_compiler_library(rnnc_cpu
  SOURCES cpu/dots.cpp cpu/expansions.cpp cpu/host.cpp cpu/machine_code.cpp cpu/native.cpp cpu/to_llvm.cpp
          cpu/vectors.cpp
  LINK rnnc_lower_passes rnnc_runtime MLIRArithToLLVM MLIRBuiltinToLLVMIRTranslation MLIRControlFlowToLLVM
       MLIRFuncToLLVM MLIRLLVMToLLVMIRTranslation MLIRMathToLLVM MLIRMemRefToLLVM MLIRSCFToControlFlow MLIRUBToLLVM
       MLIRVectorToLLVM)
set_source_files_properties(cpu/native.cpp PROPERTIES COMPILE_DEFINITIONS RNNC_VERSION="${PROJECT_VERSION}")

rnnc_add_compiler_library(rnnc_object
  SOURCES object/entry_points.cpp object/float_mode.cpp object/header.cpp object/interface.cpp object/machine.cpp
          object/object_code.cpp
  LINK rnnc_cpu)

# Users of this target see none of MLIR's headers or flags.
add_library(rnnc_jit STATIC jit/compile.cpp jit/explain.cpp jit/gpu_limits.cpp jit/large_stack.cpp jit/pipeline.cpp
  jit/reference.cpp jit/signature.cpp jit/spills.cpp jit/structure.cpp jit/time_slices.cpp object/compile_object.cpp)
target_link_libraries(rnnc_jit PUBLIC rnnc_runtime
  PRIVATE rnnc_autodiff rnnc_cpu rnnc_cuda rnnc_frontend rnnc_interp rnnc_object rnnc_rnn_passes)
# See __wrap_malloc in jit/large_stack.cpp. InstallArchive.cmake does the same inside the installed archive.
target_link_options(rnnc_jit INTERFACE $<BUILD_INTERFACE:-Wl,--wrap=malloc>)
target_precompile_headers(rnnc_jit REUSE_FROM rnnc_pch)
add_library(rnnc::jit ALIAS rnnc_jit)
