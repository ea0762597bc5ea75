rnnc_add_compiler_library(rnnc_schedule_passes
  SOURCES block_memory.cpp choose_schedule.cpp jobs.cpp layouts.cpp split_tasks.cpp stages.cpp tensor_layout.cpp
          tiles.cpp unit_graph.cpp
  LINK rnnc_kernel)
