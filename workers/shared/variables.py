"""The environment variables that builds and reproducers get."""

import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from workers.protocol import VARIABLE_REFERENCE, Environment
from workers.shared.masking import SHORTEST_SECRET, Mask

BASICS = r"PATH|LANG|LANGUAGE|LC_\w+|TZ|TERM|COLORTERM|NO_COLOR|USER|LOGNAME|PYTHON(PATH|NOUSERSITE)"
COMPILERS = (
    r"CC|CXX|CPP|FC|AR|AS|LD|NM|RANLIB|STRIP|(C|CXX|CPP|F|LD|HIP|CUDA)FLAGS|CPATH|C(PLUS)?_INCLUDE_PATH"
    r"|(LD_)?LIBRARY_PATH|PKG_CONFIG_PATH|(CMAKE|CCACHE|OMP)_\w+|\w+_NUM_THREADS|MAX_JOBS|CONDA_(PREFIX|BUILD_SYSROOT)"
)
GPUS = (
    r"(CUDA|NVCC|NVIDIA|CUBLAS|CUDNN|NCCL|TRITON)_\w+|CUDA(CXX|HOSTCXX|ARCHS)|TORCH_CUDA_ARCH_LIST"
    r"|(ROCM|ROCR|ROCBLAS|HIP|HIPCC|HSA|AMD|MIOPEN|MIGRAPHX)_\w+|(AMD)?GPU_TARGETS|GPU_DEVICE_ORDINAL|PYTORCH_ROCM_ARCH"
)
INSTALLERS = re.compile(
    r"(PIP|UV)_\w+|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|GIT_SSL_CAINFO"
)
# Whoever sets one of these for an environment means its builds too.
TOOLCHAIN = re.compile(
    r"CC|CXX|FC|CUDA(CXX|HOSTCXX|ARCHS)|HIPCXX|(C|CXX|CPP|F|LD|HIP|CUDA)FLAGS|CMAKE_\w+|MAX_JOBS"
    r"|(AMD)?GPU_TARGETS|TORCH_CUDA_ARCH_LIST|PYTORCH_ROCM_ARCH"
)
ALLOWED = re.compile(f"{BASICS}|{COMPILERS}|{GPUS}|{INSTALLERS.pattern}")
LOOKS_SECRET = re.compile("TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH|LICEN[CS]E", re.IGNORECASE)
# These folders are out of reach, and caches do well in the program's own home.
NAMES_A_CACHE = re.compile(r"\w*CACHE_(DIR|PATH|TEMPDIR|LOGFILE)|MIOPEN_USER_DB_PATH|TRITON_HOME")
OURS = re.compile(
    r"(ALLCLOSE|DJANGO|CELERY|POSTGRES|REDIS|REDISCLI)_.*|PG(PASSWORD|PASSFILE|USER|HOST|PORT|DATABASE|SERVICE)"
    r"|DATABASE_URL|BROKER_URL|SECRET_KEY|(GH|GITHUB)_(ENTERPRISE_)?TOKEN"
    # These would aim git or Python at the runner's own repository or installation.
    r"|GIT_(DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|COMMON_DIR)|VIRTUAL_ENV|PYTHON(HOME|OPTIMIZE|INSPECT)"
)
ALWAYS = {"PYTHONUNBUFFERED": "1", "ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
SHOW_FAILURES = {"CTEST_OUTPUT_ON_FAILURE": "1"}  # or ctest hides the figures that its tests print
MASKS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
IN_A_URL = re.compile(r"://(?:[^/@\s:]*:)?([^/\s]+)@")


def trusted_variables() -> dict[str, str]:
    """For the runner's own tools, which run no user's code: git's fetches, uv's downloads and the probes."""
    return {name: value for name, value in os.environ.items() if not OURS.fullmatch(name)} | ALWAYS


def inherited_variables() -> dict[str, str]:
    """Those of the runner's own that a build gets."""
    allowed = {name: value for name, value in os.environ.items() if ALLOWED.fullmatch(name)}
    refused = {name for name in allowed if LOOKS_SECRET.search(name) or NAMES_A_CACHE.fullmatch(name)}
    return {name: value for name, value in allowed.items() if name not in refused} | ALWAYS


def chooses_gpu(variables: Mapping[str, str], device: str) -> bool:
    """Whether an environment picks its own GPU, by a mask or a device such as cuda:1."""
    return any(name in variables for name in MASKS) or bool(re.search(r":[1-9]\d*$", device))


def for_a_run(variables: Mapping[str, str], network: bool) -> dict[str, str]:
    """Only a build gets the password of an index or a proxy, or a file that may hold one."""
    kept = {
        name: value
        for name, value in variables.items()
        if not (IN_A_URL.search(value) or name.endswith("_CONFIG_FILE"))
    }
    return kept if network else _without_installers(kept)


def _without_installers(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not INSTALLERS.fullmatch(name)}


def expand(value: str, known: Mapping[str, str], unknown: str = "") -> str:
    """Replaces $NAME and ${NAME} as a shell would. $$ is a dollar sign."""
    return VARIABLE_REFERENCE.sub(lambda m: "$" if m[0] == "$$" else known.get(m[1] or m[2], unknown), value)


def settings_of(environment: Environment, variables: Mapping[str, str]) -> dict[str, str]:
    """The environment's secrets, and then its `--set` values, expanded."""
    return environment.secrets | _expanded(environment.variables, {**variables, **environment.secrets})


def _expanded(settings: Mapping[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """Each value may name those before it, the variables, and the runner's own."""
    known = {**trusted_variables(), **variables}
    for name, value in settings.items():
        known[name] = expand(value, known)
    return {name: known[name] for name in settings}


def settings_for_run(environment: Environment, variables: Mapping[str, str], network: bool) -> dict[str, str]:
    settings = settings_of(environment, variables)
    return settings if network else _without_installers(settings)


def settings_for_build(environment: Environment, variables: Mapping[str, str], command: str) -> dict[str, str]:
    """The `--build-set` values, and of the rest only those that the command names or that build tools read.

    Environments share a build as long as these agree.
    """
    named = {*re.findall(r"\$\{?(\w+)", command), *filter(TOOLCHAIN.fullmatch, environment.variables)}
    settings = settings_of(environment, variables)
    needed = {name: value for name, value in settings.items() if name in named or INSTALLERS.fullmatch(name)}
    return needed | _expanded(environment.build_variables, {**variables, **settings})


def build_key(environment: Environment, command: str) -> str:
    """The settings that a build gets, as text. $ALLCLOSE_* stays unexpanded, since it differs for each revision."""
    places = {name: f"${name}" for name in re.findall(r"ALLCLOSE_\w+", _as_written(environment))}
    return repr(sorted(settings_for_build(environment, places, command).items()))


def _as_written(environment: Environment) -> str:
    return " ".join([*environment.variables.values(), *environment.build_variables.values()])


def secrets_mask(environment: Environment) -> Mask:
    """For all that a runner sends about the environment."""
    return Mask([*environment.secrets.items(), *_credentials_given_to(environment)], parts=True)


def _credentials_given_to(environment: Environment) -> Iterator[tuple[str, str]]:
    """Those of the runner's own that a program may print, since they are inherited or a setting names them."""
    references = VARIABLE_REFERENCE.finditer(_as_written(environment))
    named = {match[1] or match[2] for match in references}
    for name, value in os.environ.items():
        if name in named or INSTALLERS.fullmatch(name):
            found = [value] if LOOKS_SECRET.search(name) else IN_A_URL.findall(value)
            yield from (
                (name, form) for each in found for form in {each, unquote(each)} if len(form) >= SHORTEST_SECRET
            )
