target_sources(rnnc_runtime PRIVATE
  batch_tiles.cpp board.cpp costs.cpp division.cpp scheduler.cpp totals.cpp trace.cpp tuning.cpp
  tune/forecast.cpp tune/search.cpp tune/simulation.cpp tune/trial.cpp tune/tuner.cpp)
