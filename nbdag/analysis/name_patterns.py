"""The table of heuristics that guess from the name of a function or an attribute what it does.

Each `NamePattern` is a category of names. A category applies to the last component of a dotted name, such as
`load` in `json.load`, unless its comment says otherwise. Two categories may have a similar meaning, as
`FILE_READ` and `POSSIBLE_FILE_READ` do. The broader one is then for callers that can tolerate false matches.
Third-party libraries' names are in `nbdag.integrations._library_names`, so a category that has no names here
gets all of them from there.
"""

from nbdag.analysis.extension_points import NamePattern

# The following categories concern files and other external resources.

FILE_OPEN = NamePattern(r"open \w*File")  # A mode argument decides between reading and writing.
# One argument of these functions is the path.
FILE_READ = NamePattern(r"load (read|load|scan)_\w+", FILE_OPEN)
# One argument of these functions is the path.
FILE_WRITE = NamePattern(r"save\w* write_\w+ (dump|sink|export)(_\w+)? touch urlretrieve")
FILE_LISTING = NamePattern(r"r?i?glob listdir scandir iterdir walk exists is_?file is_?dir stat getsize")
FILE_SYSTEM_CHANGE = NamePattern("mkdir makedirs rmdir rmtree unlink copyfile extractall")
# These calls change a file if they are given its path. Frames and lists have methods of the same names.
POSSIBLE_FILE_REPLACEMENT = NamePattern(r"copy move remove rename replace truncate unlink download\w*")
FILE_OBJECT_MODULE = NamePattern("json pickle")  # The `load` and `dump` of these modules take an open file.
DATABASE_READ = NamePattern()
DATABASE_WRITE = NamePattern(r"execute\w* commit")
NETWORK_TRANSFER = NamePattern(r"post upload\w* download\w*")
SUBPROCESS = NamePattern("system popen Popen check_call check_output")
# This category matches whole dotted names, of calls that may read or write any file.
OPAQUE_IO = NamePattern(r"subprocess\..+ shutil\..+ os\.(system|popen|re.+)")
POSSIBLE_FILE_READ = NamePattern("read scan connect", FILE_READ, DATABASE_READ)
POSSIBLE_FILE_WRITE = NamePattern("write connect", FILE_WRITE, FILE_SYSTEM_CHANGE, DATABASE_WRITE)
# These calls may write a file from native code or a subprocess, which raises no audit event.
NATIVE_FILE_WRITE = NamePattern("sql run", FILE_WRITE, DATABASE_WRITE, SUBPROCESS)
# If native code changed a file, these two categories decide whether the task read the file's previous content
# (`CONTENT_READ`) or replaced that content (`CONTENT_OVERWRITE`).
CONTENT_READ = NamePattern(r"(read|scan|load|open|from_)\w* File")
CONTENT_OVERWRITE = NamePattern(r"(write|sink|save|dump|export)\w*")

# The following categories concern library configuration and random numbers.

SEED = NamePattern(r"\w*seed")
RANDOM_DRAW = NamePattern(r"\w*(rand|sample|shuffle)\w*")
# These calls almost certainly change a library's state. A task that makes such a call is uncacheable.
LIBRARY_SETTER = NamePattern(
    r"""
    (re)?set(?!_index|_axis)([_a-zA-Z]\w*)? \w*seed\w* use (?!get|load|read)\w*[cC]onfig(ure)?
    ((de|un)?register|install|enable|disable|patch|reload|umask|putenv|tzset|field_size_limit)\w* signal
    """
)
# A statement that calls one of these functions of a module probably changes that module's state. The graph
# uses this guess to order cells that have not run yet.
PROBABLE_LIBRARY_SETTER = NamePattern(
    r"(set|reset|seed|append|insert|chdir|register)\w* use \w*([cC]onfig|filter)\w*"
)
# These calls on a module probably change its state even if their result is used, as in `old = os.umask(0)`.
VALUE_RETURNING_SETTER = NamePattern(r"chdir init(iali[sz]e)?(_\w+)? load_(env|config)\w*", LIBRARY_SETTER)
# These calls may return a library's global state, as `decimal.getcontext()` does, so that a mutation of the
# result changes the library.
STATE_GETTER = NamePattern(r"get\w+ current_\w+")
# An attribute with one of these names suggests a change to process-wide state, whichever object it belongs
# to.
PROCESS_STATE_CHANGE = NamePattern(r"set_(config|state)\w* environ\w* chdir use \w+warnings", SEED)
# These names suggest that a value comes from a setting or a credential.
SETTING_READ = NamePattern("getenv getpass environ Path")
# These calls only build plain data, read a setting or a credential, or open a connection. An export may
# therefore repeat such a call instead of storing its result.
REPEATABLE_CALL = NamePattern(
    r"""
    bool dict float int len list range sorted str tuple Counter defaultdict deque namedtuple
    compile date datetime timedelta format join lower split strip upper Path expanduser resolve
    getenv getLogger setLevel globals connect cursor client \w*Client Session
    """
)

# The following two categories concern the clock and SQL statements. Their entries must be plain names and not
# regular expressions, because they are matched by set lookup.

NATIVE_DATE_PARSER = NamePattern()  # The callee reads the clock if its first argument is "now" or "today".
# A native function or class with one of these names may read the clock or execute SQL. nbdag reports each
# call to such a function or class to the observers.
WATCHED_NATIVE_CALLEE = NamePattern(
    "now today utcnow asctime ctime fromtimestamp gmtime localtime execute executemany executescript",
    NATIVE_DATE_PARSER,
)

# The following categories concern mutation and aliasing.

MUTATING_METHOD = NamePattern(
    r"""
    (append|extend|insert|pop|remove|clear|update|setdefault|add_|discard|shuffle|put|send|write|seek)\w*
    sort reverse add set_(?!index|axis|flags)\w*
    """
)
FIRST_ARGUMENT_MUTATOR = NamePattern("next shuffle setattr heappush heappop")
READ_ONLY_FUNCTION = NamePattern("print display pprint len repr type help")
READ_ONLY_METHOD = NamePattern(r"(info|show|to_|save|sample|summary)\w*")
# These calls return a stateful object, such as an iterator, that almost any use mutates.
STATEFUL_FACTORY = NamePattern("Random iter count cycle enumerate filter map zip StringIO BytesIO")
# These calls keep a reference to their arguments.
ARGUMENT_RETAINING_CALL = NamePattern(r"[A-Z]\w* dict list tuple append insert setdefault update partial")
# The result of these methods may be the receiver, a part of the receiver or a view of it.
VIEW_METHOD = NamePattern("get setdefault")
# These calls do not use a function or generator argument again after they return.
EAGER_FUNCTION = NamePattern(
    "all any Counter dict list max min next print reduce set sorted extend join sort sub sum tuple"
)
EAGER_METHOD = NamePattern("", EAGER_FUNCTION)

# The following categories concern variables that are read through strings.

CODE_EVALUATION = NamePattern("eval timeit")  # Any identifier in the first argument may be a variable.
# These functions take the name of a module, such as "__main__", and return the module or inspect its members.
MODULE_LOOKUP = NamePattern(r"import_module __import__ locate resolve_name loadTestsFrom\w+ DocTestSuite")
FORMULA_EVALUATION = NamePattern()  # The first argument is a formula such as "y ~ x".
# The `query` function of these modules reads variables as tables, with no `@` prefix.
VARIABLE_QUERY_MODULE = NamePattern()
# The names of these two categories must not be regular expressions, because they are compared with `co_names`
# by set intersection.
STRING_EVALUATION = NamePattern("exec execute", CODE_EVALUATION)
NAMESPACE_ATTRIBUTE = NamePattern(
    "user_ns user_global_ns f_globals f_locals __globals__ __subclasses__ getmodule testmod"
)

# This category matches a whole dotted name that suggests drawing a figure, such as `df.plot.bar`.
PLOTTING = NamePattern(r".*(plot|\.draw).*")
