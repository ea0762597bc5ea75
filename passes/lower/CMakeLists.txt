rnnc_add_compiler_library(rnnc_lower_passes
  SOURCES contraction.cpp elide_copies.cpp emitter.cpp form_phases.cpp frame.cpp layout_map.cpp make_exchanges.cpp packing.cpp
          place_values.cpp stages.cpp
          cpu/activations.cpp cpu/additions.cpp cpu/contraction.cpp cpu/contraction_tiles.cpp cpu/delays.cpp
          cpu/elements.cpp cpu/factors.cpp cpu/job.cpp cpu/job_view.cpp cpu/lower_cpu.cpp cpu/nest.cpp cpu/pack_weights.cpp
          cpu/pairs.cpp cpu/panels.cpp cpu/places.cpp cpu/products.cpp cpu/registers.cpp cpu/task_graph.cpp cpu/task_tiles.cpp
          cpu/apart.cpp cpu/direct_tiles.cpp cpu/row_products.cpp cpu/transposes.cpp cpu/unit_code.cpp
          cpu/amx.cpp cpu/narrow_additions.cpp cpu/narrow_operands.cpp cpu/narrow_products.cpp cpu/shares.cpp cpu/fetches.cpp
          gpu/additions.cpp gpu/assign_streams.cpp gpu/exchange.cpp gpu/folds.cpp gpu/kernel_writer.cpp gpu/lower_gpu.cpp
          gpu/persistent.cpp gpu/places.cpp gpu/prefetch.cpp gpu/scan_writer.cpp gpu/stepwise.cpp gpu/units.cpp
          gpu/cluster_link.cpp gpu/grid_link.cpp gpu/link.cpp
          gpu/delays.cpp gpu/library_products.cpp gpu/warp_products.cpp gpu/warp_tiles.cpp gpu/weights.cpp
          gpu/chunks/chunk_writer.cpp gpu/chunks/indices.cpp gpu/chunks/matrix_tiles.cpp
          gpu/round_arrays.cpp gpu/unpacked.cpp gpu/weight_kernels.cpp
  LINK rnnc_schedule_passes)
