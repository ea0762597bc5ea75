target_sources(rnnc_runtime PRIVATE exact.cpp guess.cpp report.cpp slice_batch.cpp sliced_program.cpp)
