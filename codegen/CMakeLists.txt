rnnc_add_compiler_library(rnnc_cuda
  SOURCES cuda/expressions.cpp cuda/plan_export.cpp cuda/prelude.cpp cuda/printer.cpp
  LINK rnnc_kernel)

rnnc_add_compiler_library(rnnc_cpu
  SOURCES cpu/dots.cpp cpu/expansions.cpp cpu/host.cpp cpu/machine_code.cpp cpu/native.cpp cpu/to_llvm.cpp
          cpu/amx.cpp cpu/amx_model.cpp cpu/halves.cpp cpu/vectors.cpp
  LINK rnnc_kernel MLIRArithToLLVM MLIRBuiltinToLLVMIRTranslation MLIRControlFlowToLLVM
       MLIRFuncToLLVM MLIRLLVMToLLVMIRTranslation MLIRMathToLLVM MLIRMemRefToLLVM MLIRSCFToControlFlow MLIRUBToLLVM
       MLIRVectorToLLVM)
set_source_files_properties(cpu/native.cpp PROPERTIES COMPILE_DEFINITIONS RNNC_VERSION="${PROJECT_VERSION}")

rnnc_add_compiler_library(rnnc_object
  SOURCES object/entry_points.cpp object/float_mode.cpp object/header.cpp object/interface.cpp object/machine.cpp
          object/object_code.cpp object/sum_widths.cpp object/x86_paths.cpp
  LINK rnnc_cpu)
