# SPDX-License-Identifier: BSD-2-Clause
# What lets other builds and the shell find an installed copy.
include(CMakePackageConfigHelpers)

# Where pkg-config and CMake look without being told.
set(public_libdir ${CMAKE_INSTALL_FULL_LIBDIR})
if(ANYVERBS_SYSTEM_LIBDIR)
	set(public_libdir ${CMAKE_INSTALL_PREFIX}/${ANYVERBS_SYSTEM_LIBDIR})
endif()
describe(anyverbs.pc ${public_libdir} pkgconfig)
describe(anyverbs-config.cmake ${public_libdir} cmake/anyverbs)
set(version_file ${PROJECT_BINARY_DIR}/lib/cmake/anyverbs/anyverbs-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY AnyNewerVersion)
file(RELATIVE_PATH destination ${CMAKE_INSTALL_PREFIX} ${public_libdir}/cmake/anyverbs)
install(FILES ${version_file} DESTINATION ${destination})
install(FILES completion.bash RENAME anyverbs
	DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES anyverbs-lend.socket anyverbs-lend.service DESTINATION lib/systemd/system)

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
	install_link(${system_folder} anyverbs ${CMAKE_INSTALL_LIBDIR}/anyverbs)

	# The name sorts first. It is a link, since a file in /etc would outlast the package.
	set(listed ${CMAKE_INSTALL_PREFIX}/${system_folder})
	set(links ${CMAKE_CURRENT_BINARY_DIR}/ld.so.conf.d)
	file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/ld.so.conf "${listed}\n")
	file(MAKE_DIRECTORY ${links})
	file(RELATIVE_PATH way ${CMAKE_INSTALL_FULL_SYSCONFDIR}/ld.so.conf.d ${listed}/ld.so.conf)
	file(CREATE_LINK ${way} ${links}/00-anyverbs.conf SYMBOLIC)
	install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ld.so.conf DESTINATION ${system_folder})
	install(DIRECTORY ${links} DESTINATION ${CMAKE_INSTALL_FULL_SYSCONFDIR})
endif()
