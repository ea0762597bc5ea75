add_subdirectory(rnn)
