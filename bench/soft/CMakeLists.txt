# SPDX-License-Identifier: BSD-2-Clause
# NAME.c is the program soft_NAME.
file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(source ${sources})
	get_filename_component(name ${source} NAME_WE)
	add_executable(soft_${name} ${source})
	target_link_libraries(soft_${name} PRIVATE soft_rig)
	set_target_properties(soft_${name} PROPERTIES
		RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()
