"""The names that the C library declares in the global scope, where namespaces stand."""

import re

_NAMES = frozenset("""
    a64l abort abs access acct acos acosh adjtime alarm aligned_alloc arc4random
    arc4random_buf arc4random_uniform asctime asin asinh asprintf at_quick_exit atan
    atan2 atanh atexit atof atoi atol basename bcmp bcopy bind_textdomain_codeset
    bindtextdomain brk bsearch btowc bzero calloc canonicalize canonicalize_file_name
    cbrt ceil chdir chown chroot clearenv clearerr clock clock_adjtime
    clock_getcpuclockid clock_getres clock_gettime clock_nanosleep clock_settime clone
    close close_range closefrom confstr copy_file_range copysign cos cosh crypt ctermid
    ctime cuserid daddl daemon daylight dcgettext dcngettext ddivl dfmal dgettext
    difftime div dmull dngettext dprintf drand48 drand48_data drem dsqrtl dsubl dup dup2
    dup3 duplocale dysize eaccess ecvt endusershell environ erand48 erf erfc euidaccess
    execl execle execlp execv execve execveat execvp execvpe exit exp exp10 exp2
    explicit_bzero expm1 fabs faccessat fadd fchdir fchown fchownat fclose fcloseall
    fcvt fd_mask fd_set fdatasync fdim fdiv fdopen feof ferror fexecve fflush ffma ffs
    ffsll fgetc fgetpos fgets fgetwc fgetws fileno finite flockfile floor fma fmax
    fmaximum fmaximum_mag fmaximum_mag_num fmaximum_num fmaxmag fmemopen fmin fminimum
    fminimum_mag fminimum_mag_num fminimum_num fminmag fmod fmul fopen fopencookie fork
    fpathconf fprintf fputc fputs fputwc fputws fread free freelocale freopen frexp
    fromfp fromfpx fscanf fseek fseeko fsetpos fsqrt fsub fsync ftell ftello ftruncate
    ftrylockfile funlockfile futimes futimesat fwide fwprintf fwrite fwscanf gamma gcvt
    get_current_dir_name getc getchar getcpu getcwd getdate getdate_err getdelim
    getdomainname getdtablesize getegid getentropy getenv geteuid getgid getgroups
    gethostid gethostname getitimer getline getloadavg getlogin getopt getpagesize
    getpass getpayload getpgid getpgrp getpid getppid getpt getresgid getresuid getsid
    getsubopt gettext gettid gettimeofday getuid getusershell getw getwc getwchar getwd
    gmtime grantpt group_member hypot ilogb index initstate isalnum isalpha isatty
    isblank iscanonical iscntrl isctype isdigit iseqsig isgraph isinff isinfl islower
    isnanf isnanl isprint ispunct issignaling isspace isupper iswalnum iswalpha iswblank
    iswcntrl iswctype iswdigit iswgraph iswlower iswprint iswpunct iswspace iswupper
    iswxdigit isxdigit iszero itimerspec itimerval j0 j1 jn jrand48 l64a labs lchown
    lcong48 lconv ldexp ldiv lgamma link linkat llabs lldiv llogb llrint llround
    localeconv localtime lockf log log10 log1p log2 logb lrand48 lrint lround lseek
    lutimes malloc mblen mbrlen mbrtowc mbsinit mbsnrtowcs mbsrtowcs mbstowcs mbtowc
    memccpy memchr memcmp memcpy memfrob memmem memmove mempcpy memrchr memset mkdtemp
    mkostemp mkostemps mkstemp mkstemps mktemp mktime modf mrand48 nanf nanf128 nanf32
    nanf32x nanf64x nanl nan nanosleep nearbyint newlocale nextafter nextdown nexttoward
    nextup ngettext nice nrand48 obstack obstack_printf obstack_vprintf on_exit open
    open_memstream open_wmemstream optarg opterr optind optopt pathconf pause pclose
    perror pipe pipe2 popen posix_memalign posix_openpt pow pread printf profil
    program_invocation_name program_invocation_short_name pselect ptsname putc putchar
    putenv puts putw putwc putwchar pwrite qecvt qfcvt qgcvt qsort quick_exit rand
    random random_data rawmemchr read readlink readlinkat realloc reallocarray realpath
    remainder remove remquo rename renameat renameat2 revoke rewind rindex rint rmdir
    round roundeven rpmatch sbrk scalb scalbln scalbn scanf sched_get_priority_max
    sched_get_priority_min sched_getaffinity sched_getcpu sched_getparam
    sched_getscheduler sched_param sched_rr_get_interval sched_setaffinity
    sched_setparam sched_setscheduler sched_yield secure_getenv seed48 select
    sem_clockwait sem_close sem_destroy sem_getvalue sem_init sem_open sem_post
    sem_timedwait sem_trywait sem_unlink sem_wait setbuf setbuffer setdomainname setegid
    setenv seteuid setgid sethostid sethostname setitimer setlinebuf setlocale setlogin
    setns setpayload setpayloadsig setpgid setpgrp setregid setresgid setresuid setreuid
    setsid setstate settimeofday setuid setusershell setvbuf sigabbrev_np sigdescr_np
    sigevent signal signgam significand sin sincos sinh sleep snprintf sprintf sqrt
    srand srand48 srandom sscanf stpcpy stpncpy strcasecmp strcasestr strcat strchr
    strchrnul strcmp strcoll strcpy strcspn strdup strerror strerrordesc_np
    strerrorname_np strfromd strfromf strfromf128 strfromf32 strfromf32x strfromf64x
    strfroml strfry strftime strlen strncasecmp strncat strncmp strncpy strndup strnlen
    strpbrk strptime strrchr strsep strsignal strspn strstr strtod strtof strtof128
    strtof32 strtof32x strtof64x strtok strtol strtold strtoq strtoul strtouq strverscmp
    strxfrm swab swprintf swscanf symlink symlinkat sync syncfs syscall sysconf system
    tan tanh tcgetpgrp tcsetpgrp tempnam textdomain tgamma time timegm timelocal
    timer_create timer_delete timer_getoverrun timer_gettime timer_settime timespec
    timespec_get timespec_getres timeval timex timezone tm tmpfile tmpnam tolower
    totalorder totalordermag toupper towctrans towlower towupper trunc truncate ttyname
    ttyslot tzname tzset u_char u_int u_long u_short ualarm ufromfp ufromfpx uint ulong
    ungetc ungetwc unlink unlinkat unlockpt unsetenv unshare uselocale ushort usleep
    utimes va_list valloc vasprintf vdprintf vfork vfprintf vfscanf vfwprintf vfwscanf
    vhangup vprintf vscanf vsnprintf vsprintf vsscanf vswprintf vswscanf vwprintf
    vwscanf wait wcpcpy wcpncpy wcrtomb wcscasecmp wcscat wcschr wcschrnul wcscmp
    wcscoll wcscpy wcscspn wcsdup wcsftime wcslen wcsncasecmp wcsncat wcsncmp wcsncpy
    wcsnlen wcsnrtombs wcspbrk wcsrchr wcsrtombs wcsspn wcsstr wcstod wcstof wcstof128
    wcstof32 wcstof32x wcstof64x wcstok wcstol wcstold wcstombs wcstoq wcstoul wcstouq
    wcswcs wcswidth wcsxfrm wctob wctomb wctrans wctype wcwidth wmemchr wmemcmp wmemcpy
    wmemmove wmempcpy wmemset wprintf write wscanf y0 y1 yn
    """.split())
# As in `sinf`, `sinf64x`, `fopen64`, `rand_r`, `isalpha_l` and `getc_unlocked`.
_VARIANT = re.compile(r"(f(32|64|128)?x?|l|64)?(_r|_l|_unlocked)?")
_FAMILIES = re.compile(r"\w+_t|f(32|64)x?(add|sub|mul|div|fma|sqrt)f\d+x?")


def is_in_c_library(name: str) -> bool:
    splits = ((name[:end], name[end:]) for end in range(1, len(name) + 1))
    return bool(_FAMILIES.fullmatch(name)) or any(
        stem in _NAMES and _VARIANT.fullmatch(rest) for stem, rest in splits
    )
