// SPDX-License-Identifier: BSD-2-Clause
/* Borrowed devices' paths. Each is asked of the lender when it is wanted. */
#include "view.h"

static bool is_lenders(const char *path)
{
	return lend_setting() &&
	       (path_below(path, CLASS_FOLDER) || path_below(path, LEND_VERBS_FOLDER) ||
		path_below(path, NODE_FOLDER));
}

static void visit_entries(const struct request *request, const struct lend_file *folder)
{
	for (size_t at = 0; at + 1 < folder->size; at += strlen(&folder->data[at + 1]) + 2)
		request->visit(request->argument, &folder->data[at + 1],
			       DTTOIF((unsigned char)folder->data[at]));
}

mode_t borrowed_look(const char *path, struct request *request)
{
	struct lend_reply *reply = is_lenders(path) ? malloc(sizeof(*reply)) : NULL;
	mode_t mode = reply && !lend_read(path, reply) ? reply->file.mode : 0;

	if (S_ISDIR(mode) && request->visit)
		visit_entries(request, &reply->file);
	if (S_ISREG(mode) && request->text) {
		request->size = min(reply->file.size, ATTRIBUTE_SIZE);
		memcpy(request->text, reply->file.data, request->size);
	}
	free(reply);
	errno = ENOENT;
	return mode;
}
