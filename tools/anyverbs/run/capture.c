/* SPDX-License-Identifier: BSD-2-Clause */
/* anyverbs run --capture. */
#include <err.h>
#include <stdlib.h>

#include "providers/soft/abi/capture_file.h"

#include "run.h"

/* Scripts name descriptors below this by number. */
#define FIRST_UNNAMED_FD 10

static _Noreturn void refuse(const char *file, const char *problem)
{
	errx(EXIT_OWN_FAILURE, "cannot capture to '%s': %s", plain_text(file).text, problem);
}

/* For a file that nobody else uses. */
static void empty(int fd, const char *file)
{
	int error = capture_file_check(fd, UINT64_MAX);
	struct stat status;

	if (error || fstat(fd, &status))
		refuse(file, capture_file_problem(error ?: -errno));
	if (status.st_size && status.st_uid != geteuid())
		refuse(file, "it holds another user's capture");
	if (status.st_size && ftruncate(fd, 0))
		refuse(file, strerror(errno));
}

/*
 * The command inherits a descriptor that marks the file as in use, even while it has no device
 * open. That one cannot write.
 */
static void keep_in_use(const char *path, const char *file)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || fcntl(fd, F_DUPFD, FIRST_UNNAMED_FD) < 0)
		refuse(file, strerror(errno));
	capture_lock(fd, F_OFD_SETLKW, CAPTURE_IN_USE, F_RDLCK);
	close(fd);
}

/* Every process appends to the file, from whatever directory it has moved to. */
void capture_start(const char *file, bool will_run)
{
	int fd = capture_file_open(file), error;
	char path[PATH_MAX];

	if (fd < 0 || !realpath(file, path))
		refuse(file, capture_file_problem(fd < 0 ? fd : -errno));
	if (will_run && !capture_lock(fd, F_OFD_SETLK, CAPTURE_IN_USE, F_WRLCK))
		empty(fd, file);
	capture_lock(fd, F_OFD_SETLKW, CAPTURE_IN_USE, F_RDLCK);
	capture_lock(fd, F_OFD_SETLKW, CAPTURE_EDIT, F_WRLCK);
	error = capture_file_check(fd, 1);
	if (error)
		refuse(file, capture_file_problem(error));
	keep_in_use(path, file);
	close(fd);
	set_variable(CAPTURE_VARIABLE, path);
}
