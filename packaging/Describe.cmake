# SPDX-License-Identifier: BSD-2-Clause
# The files that tell pkg-config and CMake where we are, for an installed copy and the build tree.

# What a program needs besides our archives.
pkg_check_modules(PRIVATE_NL QUIET libnl-route-3.0)
pkg_check_modules(PRIVATE_DEFLATE QUIET libdeflate)
set(private_flags ${PRIVATE_NL_STATIC_LDFLAGS} ${PRIVATE_DEFLATE_STATIC_LDFLAGS} -ldl -pthread)
# The system's folders have rdma-core's archives too, so they must stay last.
foreach(folder IN LISTS CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
	list(REMOVE_ITEM private_flags -L${folder})
endforeach()
list(JOIN private_flags " " private_flags)

# The loader finds rdma-core's libraries unless it is told otherwise, or ours have taken their place.
set(needs_run_path TRUE)
if(CMAKE_INSTALL_FULL_LIBDIR MATCHES "^(/usr)?/(lib64|lib/${CMAKE_LIBRARY_ARCHITECTURE})$"
   AND CMAKE_INSTALL_FULL_LIBDIR IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
	set(needs_run_path FALSE)
endif()

# describe(FILE LIBDIR FOLDER): installs FILE.in in LIBDIR/FOLDER, and puts it in the build tree's
# lib/FOLDER. Installed paths start from the file's own place, so that the prefix can be moved.
function(describe file installed_libdir folder)
	set(here "\${pcfiledir}")
	if(NOT file MATCHES "[.]pc$")
		set(here "\${_anyverbs_here}")
	endif()
	foreach(name prefix libdir includedir)
		string(TOUPPER FULL_${name} variable)
		string(REPLACE FULL_PREFIX PREFIX variable CMAKE_INSTALL_${variable})
		file(RELATIVE_PATH way ${installed_libdir}/${folder} ${${variable}})
		string(REGEX REPLACE "/$" "" ${name} "${here}/${way}")
	endforeach()
	if(needs_run_path)
		set(run_path "-Wl,-rpath,\${libdir}")
	endif()
	configure_file(${file}.in ${file} @ONLY)
	file(RELATIVE_PATH destination ${CMAKE_INSTALL_PREFIX} ${installed_libdir}/${folder})
	install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${file} DESTINATION ${destination})

	set(prefix ${PROJECT_BINARY_DIR})
	set(libdir ${prefix}/lib)
	set(includedir ${prefix}/include)
	set(needs_run_path TRUE)
	set(run_path "-Wl,-rpath,\${libdir}")
	configure_file(${file}.in ${libdir}/${folder}/${file} @ONLY)
endfunction()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
foreach(headers libibverbs/include/infiniband librdmacm/include/rdma)
	get_filename_component(name ${headers} NAME)
	file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${headers} ${PROJECT_BINARY_DIR}/include/${name} SYMBOLIC)
endforeach()
