# SPDX-License-Identifier: BSD-2-Clause
# Static libraries, from the objects of the shared ones. Each is one object, in which every symbol
# is local but the shared library's exports, so that no name of ours can clash with a program's.

# join_objects(OUTPUT TARGETS target... OBJECTS object... OBJCOPY option... [DEPENDS file...])
function(join_objects output)
	cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "TARGETS;OBJECTS;OBJCOPY;DEPENDS")
	string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
	separate_arguments(flags UNIX_COMMAND "${CMAKE_C_FLAGS} ${CMAKE_C_FLAGS_${type}}")
	# Link-time optimisation must end here, as objcopy cannot see into its sections.
	if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL 9)
		list(APPEND flags -flto=auto -flinker-output=nolto-rel)
	endif()
	# A section group or a common symbol would still be merged with a program's.
	add_custom_command(OUTPUT ${output}
		COMMAND ${CMAKE_C_COMPILER} ${flags} -fPIC -r -nostdlib -no-pie
			-Wno-unused-command-line-argument -Wl,-d,--force-group-allocation,--build-id=none
			${arg_OBJECTS} -o ${output}
		COMMAND ${CMAKE_OBJCOPY} ${arg_OBJCOPY} ${output}
		DEPENDS ${arg_TARGETS} ${arg_OBJECTS} ${arg_DEPENDS} COMMAND_EXPAND_LISTS VERBATIM)
endfunction()

# add_archive(NAME VERSION_SCRIPT TARGETS target... OBJECTS object...) installs libNAME.a.
function(add_archive name script)
	set(base ${CMAKE_CURRENT_BINARY_DIR}/${name})
	set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
	file(READ ${script} text)
	string(REGEX MATCHALL "\t[A-Za-z0-9_]+;" exports "${text}")
	string(REGEX REPLACE "[\t;]+" "\n" exports "${exports}")
	file(GENERATE OUTPUT ${base}.exports CONTENT "${exports}")

	join_objects(${base}.o ${ARGN} OBJCOPY --keep-global-symbols=${base}.exports
		DEPENDS ${base}.exports)
	add_library(${name}_static STATIC ${base}.o)
	set_target_properties(${name}_static PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C
		ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
	install(TARGETS ${name}_static ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()
