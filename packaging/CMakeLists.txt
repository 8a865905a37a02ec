# SPDX-License-Identifier: BSD-2-Clause
# What lets other builds and the shell find an installed copy.
include(CMakePackageConfigHelpers)

# Where pkg-config and CMake look without being told.
set(public_libdir ${CMAKE_INSTALL_FULL_LIBDIR})
if(ANYVERBS_SYSTEM_LIBDIR)
	set(public_libdir ${CMAKE_INSTALL_PREFIX}/${ANYVERBS_SYSTEM_LIBDIR})
endif()
# Every path is relative, so that the prefix can be moved.
file(RELATIVE_PATH destination ${CMAKE_INSTALL_PREFIX} ${public_libdir})

# describe(FILE FOLDER): installs FILE.in, with @to_lib@ and @to_include@ leading from FOLDER.
function(describe file folder)
	file(RELATIVE_PATH to_lib ${public_libdir}/${folder} ${CMAKE_INSTALL_FULL_LIBDIR})
	file(RELATIVE_PATH to_include ${public_libdir}/${folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
	configure_file(${file}.in ${file} @ONLY)
	install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${file} DESTINATION ${destination}/${folder})
endfunction()

describe(anyverbs.pc pkgconfig)
describe(anyverbs-config.cmake cmake/anyverbs)
write_basic_package_version_file(anyverbs-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/anyverbs-config-version.cmake
	DESTINATION ${destination}/cmake/anyverbs)
install(FILES completion.bash RENAME anyverbs
	DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

# install_link(FOLDER NAME TARGET), with both paths below the prefix.
function(install_link folder name target)
	file(RELATIVE_PATH way /${folder} /${target})
	file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/links/${folder})
	file(CREATE_LINK ${way} ${CMAKE_CURRENT_BINARY_DIR}/links/${folder}/${name} SYMBOLIC)
	install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/links/${folder}/ DESTINATION ${folder})
endfunction()

if(ANYVERBS_SYSTEM_LIBDIR)
	install_link(bin anyverbs ${CMAKE_INSTALL_BINDIR}/anyverbs)
	# The system's copy of the library looks for providers beside itself.
	install_link(${ANYVERBS_SYSTEM_LIBDIR} anyverbs ${CMAKE_INSTALL_LIBDIR}/anyverbs)
endif()
