rnnc_add_compiler_library(rnnc_lower_passes
  SOURCES emitter.cpp packing.cpp phases.cpp
          cpu/activations.cpp cpu/additions.cpp cpu/job.cpp cpu/job_memory.cpp cpu/lower_cpu.cpp cpu/pack_weights.cpp
          cpu/elements.cpp cpu/job_view.cpp cpu/task_tiles.cpp cpu/unit_code.cpp cpu/products.cpp cpu/task_graph.cpp
          gpu/additions.cpp gpu/exchange.cpp gpu/folds.cpp gpu/kernel_writer.cpp gpu/lower_gpu.cpp gpu/overlap.cpp
          gpu/persistent.cpp gpu/prefetch.cpp gpu/scan_writer.cpp gpu/stepwise.cpp gpu/units.cpp gpu/warp_products.cpp
          gpu/warp_tiles.cpp gpu/weights.cpp
  LINK rnnc_schedule_passes)
