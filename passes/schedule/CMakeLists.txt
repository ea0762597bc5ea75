rnnc_add_compiler_library(rnnc_schedule_passes
  SOURCES cpu_weights.cpp find_groups.cpp line_homes.cpp small_products.cpp tiled_contraction.cpp
          jobs.cpp placement.cpp running_sums.cpp split_tasks.cpp stages.cpp tensor_layout.cpp tiles.cpp unit_graph.cpp
          gpu/candidates.cpp gpu/choose_schedule.cpp gpu/cost_model.cpp gpu/footprint.cpp gpu/outline.cpp gpu/shares.cpp
          gpu/operands.cpp gpu/tilings.cpp gpu/transfers.cpp
          gpu/chunks/chunk_cost.cpp gpu/chunks/chunk_schedule.cpp gpu/chunks/matrix_shape.cpp gpu/chunks/memory.cpp
          gpu/chunks/direct_results.cpp gpu/chunks/pieces.cpp
          sum_in_scans.cpp
  LINK rnnc_kernel rnnc_rnn_passes)
