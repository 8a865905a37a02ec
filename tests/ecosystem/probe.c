// SPDX-License-Identifier: BSD-2-Clause
/* Reaches soft0's files by each way that libc has. The test builds it with several sets of flags.
 */
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CLASS "/sys/class/infiniband"
#define PORT CLASS "/soft0/ports/1"
#define NODE "/dev/infiniband/soft0"

#define CHECK(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))

static void expect_text(int fd, const char *expected)
{
	char text[64] = "";

	CHECK(fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 && !strcmp(text, expected));
	CHECK(write(fd, "x", 1) < 0 && !close(fd));
}

static void files(int flags)
{
	FILE *stream = fopen(PORT "/gid_attrs/ndevs/0", "re");
	char text[PATH_MAX];
	struct stat status;
	int fd;

	CHECK(stream && fgets(text, sizeof(text), stream) && !strcmp(text, "eth0\n"));
	CHECK(fcntl(fileno(stream), F_GETFD) == FD_CLOEXEC && !fclose(stream));
	expect_text(open(PORT "/gid_attrs/types/0", flags), "RoCE v2\n");
	expect_text(openat(AT_FDCWD, "/" PORT "/./gids//../link_layer", flags), "Ethernet\n");
	fd = open(PORT "/gid_attrs/types/63", O_RDONLY);
	CHECK(fd >= 0 && read(fd, text, 1) < 0 && errno == EINVAL && !close(fd));

	CHECK(!stat(NODE, &status) && S_ISCHR(status.st_mode) && !access(NODE, R_OK | W_OK));
	CHECK(!lstat(PORT "/state", &status) && S_ISREG(status.st_mode));
	CHECK(realpath(PORT "/..", text) && !strcmp(text, CLASS "/soft0/ports"));

	CHECK(open(NODE, O_RDWR) < 0 && errno == ENXIO);
	CHECK(!fopen(PORT "/state", "w") && errno == EACCES);
	CHECK(access(PORT "/state", W_OK) && errno == EACCES);
	CHECK(!opendir(PORT "/state") && errno == ENOTDIR);
	CHECK(stat(CLASS "/soft0/ports/2", &status) && errno == ENOENT);
	CHECK(stat(CLASS "/soft01", &status) && errno == ENOENT);
	CHECK(stat("/absent" CLASS "/soft0", &status) && errno == ENOENT);
}

static int count_entries(DIR *folder)
{
	int count = 0;

	while (readdir(folder))
		count++;
	return count;
}

static void *folders(void *unused)
{
	DIR *folder = opendir(PORT "/gid_attrs");
	struct dirent **entries;
	glob_t found;

	CHECK(folder && count_entries(folder) == 4);
	rewinddir(folder);
	CHECK(count_entries(folder) == 4);
	expect_text(openat(dirfd(folder), "ndevs/0", O_RDONLY), "eth0\n");
	CHECK(!closedir(folder));

	CHECK(scandir(CLASS "/soft0/device/net", &entries, NULL, alphasort) == 3);
	CHECK(!strcmp(entries[2]->d_name, "eth0"));
	for (int i = 0; i < 3; i++)
		free(entries[i]);
	free(entries);

	CHECK(!glob(CLASS "/sof*/ports/*/state", 0, NULL, &found) && found.gl_pathc == 1);
	CHECK(!strcmp(found.gl_pathv[0], PORT "/state"));
	globfree(&found);
	return NULL;
}

int main(int argc, char **argv)
{
	int lowest_free = dup(0);
	pthread_t thread;

	close(lowest_free);
	/* Flags that the compiler cannot see choose the fortified functions. */
	files(argc > 1 ? O_RDONLY | O_CLOEXEC : O_RDONLY);
	CHECK(!pthread_create(&thread, NULL, folders, NULL));
	folders(NULL);
	CHECK(!pthread_join(thread, NULL));
	CHECK(dup(0) == lowest_free);
	return 0;
}
