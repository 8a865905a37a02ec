# SPDX-License-Identifier: BSD-2-Clause

# This is loaded into every program, so it links to nothing but libc and is never instrumented.
foreach(property COMPILE_OPTIONS LINK_OPTIONS)
	get_directory_property(options ${property})
	list(FILTER options EXCLUDE REGEX sanitize)
	set_directory_properties(PROPERTIES ${property} "${options}")
endforeach()

add_library(anyverbs-preload MODULE borrowed.c counters.c device.c files.c folders.c freeres.c
	fts.c ftw.c names.c next.c path.c status.c tree.c view.c)
target_include_directories(anyverbs-preload PRIVATE
	$<TARGET_PROPERTY:ibverbs,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(anyverbs-preload PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(anyverbs-preload PROPERTIES C_VISIBILITY_PRESET hidden)
install(TARGETS anyverbs-preload DESTINATION ${CMAKE_INSTALL_LIBDIR})
