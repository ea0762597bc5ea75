target_sources(rnnc_runtime PRIVATE trace.cpp)
