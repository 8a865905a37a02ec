# SPDX-License-Identifier: BSD-2-Clause
add_library(anyverbs-backtrace MODULE save.c describe.c)
set_target_properties(anyverbs-backtrace PROPERTIES C_VISIBILITY_PRESET hidden)
target_link_libraries(anyverbs-backtrace PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS anyverbs-backtrace DESTINATION ${CMAKE_INSTALL_LIBDIR})

pkg_check_modules(DW QUIET IMPORTED_TARGET libdw)
if(DW_FOUND)
	target_sources(anyverbs-backtrace PRIVATE symbols.c)
	target_link_libraries(anyverbs-backtrace PRIVATE PkgConfig::DW)
else()
	target_sources(anyverbs-backtrace PRIVATE symbols_absent.c)
	message(NOTICE "The checker's backtraces will have no functions or lines. For them, install libdw-dev (Debian) or elfutils-devel (Fedora).")
endif()
