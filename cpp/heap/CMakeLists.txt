# A library for `snugfit run` to preload; the dot in its name keeps Python from taking it for a module.
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__GLIBC__ features.h SNUGFIT_HAS_GLIBC)
if(SNUGFIT_HAS_GLIBC)
  add_library(snugfit_heap MODULE counter.cpp)
  set_target_properties(snugfit_heap PROPERTIES PREFIX "" OUTPUT_NAME heap_counter.preload)
  target_compile_options(snugfit_heap PRIVATE -Wall -Wextra)
  install(TARGETS snugfit_heap LIBRARY DESTINATION snugfit/stock)
endif()
