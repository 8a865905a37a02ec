# SPDX-License-Identifier: BSD-2-Clause
# Gathers the pages in the build tree, with a link for each further name in a page's NAME section.
set(tree ${PROJECT_BINARY_DIR}/share/man)

# Beside rdma-core, a name that it may have too goes in a section of our own, such as 3anyverbs.
function(section_of name number result)
	if(ANYVERBS_SYSTEM_LIBDIR AND NOT name MATCHES "^anyverbs")
		string(APPEND number anyverbs)
	endif()
	set(${result} ${number} PARENT_SCOPE)
endfunction()

function(add_page path number)
	get_filename_component(page ${path} NAME_WLE)
	section_of(${page} ${number} section)
	file(READ ${path} text)
	string(REGEX REPLACE "(\n\\.TH [^ ]+) ${number} " "\\1 ${section} " text "${text}")
	file(WRITE ${tree}/man${number}/${page}.${section} "${text}")

	string(REGEX MATCH "\n\\.SH NAME\n(([^\\]|[^ \n]\\\\-)*)[ \n]\\\\-[ \n]" names "${text}")
	string(REPLACE "\\-" "-" names "${CMAKE_MATCH_1}")
	string(REGEX MATCHALL "[^, \n]+" names "${names}")
	list(REMOVE_ITEM names ${page})
	foreach(name IN LISTS names)
		section_of(${name} ${number} link_section)
		file(CREATE_LINK ${page}.${section} ${tree}/man${number}/${name}.${link_section} SYMBOLIC)
	endforeach()
endfunction()

file(REMOVE_RECURSE ${tree})
foreach(number 1 3 7)
	file(GLOB pages CONFIGURE_DEPENDS *.${number})
	set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})
	foreach(page IN LISTS pages)
		add_page(${page} ${number})
	endforeach()
endforeach()
install(DIRECTORY ${tree}/ DESTINATION ${CMAKE_INSTALL_MANDIR})
