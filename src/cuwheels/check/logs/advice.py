"""Filling a signature's cause and fix with what the log says."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from cuwheels.check.logs.clues import package_at, python_at, system_of
from cuwheels.check.logs.lines import Line
from cuwheels.check.logs.signature import Role, Signature
from cuwheels.check.nvidia_advice import Advice, NvidiaAdvisor
from cuwheels.check.remedies import Setup, cuda_torch, matching_wheel, offer_build
from cuwheels.check.torch_pins import install_advice
from cuwheels.errors import BadInput
from cuwheels.model.arch import Arch, parse_arch
from cuwheels.model.base import as_version
from cuwheels.model.facts import (
    cuda_in_name,
    cuda_level,
    driver_for_toolkit,
    first_toolkit_for,
    release_for_torch,
    torch_index,
)
from cuwheels.model.findings import Code, Finding
from cuwheels.model.nvidia import (
    Component,
    component_of_header,
    component_of_library,
    component_of_symbol,
)
from cuwheels.model.packages import Package, is_listed, package_named
from cuwheels.wheel.symbols import demangle

_NEED_CUDA = {Code.NO_GPU, Code.NO_TOOLKIT, Code.CPU_ONLY, Code.CUDA_RUNTIME}
_NO_CUDA_ON_MAC = "A Mac has no CUDA. Use the device mps or cpu, and leave out what needs CUDA."
_PORTABLE_PIP = r" In a portable install, pip is `python_embeded\python.exe -m pip`."


class Phrases:
    """What a template's braces stand for: a method of this class, or else a named group.

    `values` are the groups and the log's clues. A group called `package`, `torch`, `cuda`,
    `gpu` or `level` (the driver's CUDA) says what the environment has.
    """

    def __init__(
        self, line: Line, values: Mapping[str, str], may_build: bool, needs: Sequence[str]
    ) -> None:
        self._needs = needs
        self._values = values
        self._may_build = may_build
        name = values.get("package") or package_at(line) or values.get("building")
        self._package = package_named(name) if name else None
        torch = None
        if as_version(values.get("torch", "")):
            torch = values["torch"]
        level = cuda_level(values.get("level", ""))
        driver = int(values.get("driver", 0)) or None
        if level:
            driver = driver_for_toolkit(level)
        self._setup = Setup(
            torch,
            values.get("cuda") or cuda_in_name(torch or ""),
            python_at(line),
            _gpus(values.get("gpu")),
            driver,
            system_of(line),
            lacks_cuda_torch=bool(torch and torch.endswith("+cpu")),
        )

    def __getitem__(self, name: str) -> object:
        if hasattr(self, name):
            return getattr(self, name)()
        return demangle(self._values.get(name, ""))

    def package(self) -> str:
        return self._package.name if self._package else "the package"

    def requirement(self) -> str:
        if not self._package:
            return "PACKAGE"
        return self._package.requirement or self._package.name

    def install(self) -> str:
        """An unlisted module may be the user's own, or have another name on PyPI."""
        if self._package and is_listed(self._package):
            return f"`python -m pip install {self.requirement()}`"
        return "`python -m pip install` and the name of the package that provides it"

    def install_needed(self) -> str:
        return install_advice(self._needs, self._setup)

    def distribution(self) -> str:
        """What pip calls the package that has the module."""
        package = package_named(self._values["module"])
        if package.requirement and "/" not in package.requirement:
            return package.requirement
        return package.name

    def missing_library(self) -> Advice:
        advisor = self._advisor(f"{self.wheel()} {self.build()}")
        return advisor.missing_library(self._component(), self._values["library"])

    def missing_symbol(self) -> Advice:
        return self._advisor(self.refit()).missing_symbol(self._component(), self._values["symbol"])

    def missing_header(self) -> Advice:
        return self._advisor().missing_header(self._component())

    def missing_from_torch(self) -> Advice:
        return self._advisor().missing_from_torch(self._component())

    def shadowed(self) -> Advice:
        return self._advisor().shadowed(self._component())

    def mixed_sublibraries(self) -> Advice:
        return self._advisor().mixed_sublibraries(self._component())

    def from_source(self) -> str:
        is_elsewhere = self.requirement().startswith("git+")
        command = f"pip install --no-build-isolation {self.requirement()}"
        if not is_elsewhere:
            return ""
        return f"Its makers have it installed from source: `{command}`."

    def torch(self) -> str:
        if not self._setup.torch:
            return "your torch"
        return f"torch {self._setup.torch}"

    def python(self) -> str:
        return self._setup.python or "3.X"

    def gpu(self) -> str:
        if not self._setup.gpus:
            return "this GPU"
        return f"this GPU ({self._setup.gpus[0]})"

    def level(self) -> str:
        level = cuda_level(self._values.get("level", ""))
        return f"only CUDA {level}" if level else "an older CUDA"

    def toolkit(self) -> str:
        cuda = self._setup.cuda
        if not cuda:
            return "a toolkit of torch's CUDA version"
        return f"a CUDA {cuda} toolkit"

    def toolkit_for_gpu(self) -> str:
        cuda = None
        if self._setup.gpus:
            cuda = first_toolkit_for(self._setup.gpus[0])
        return f"CUDA {cuda} or later" if cuda else "a newer CUDA"

    def cuda_torch(self) -> str:
        return cuda_torch(self._setup)

    def torch_for_driver(self) -> str:
        if not self._setup.driver:
            return "nvidia-smi shows which that is."
        return self.cuda_torch()

    def index(self) -> str:
        return torch_index(self._values["cuda"])

    def other_index(self) -> str:
        return torch_index(self._values["other"])

    def triton(self) -> str:
        """How to get the triton that this torch goes with."""
        version = None
        if self._setup.torch:
            version = release_for_torch("triton", self._setup.torch)
        name = "triton"
        if self._setup.system == "windows":
            name = "triton-windows"
        if version:
            if name != "triton":
                wanted = f"{version.rpartition('.')[0]}.*"
            else:
                wanted = version
            return f'Install the one for {self.torch()}: `pip install "{name}=={wanted}"`.'
        pairs = (f"{release_for_torch('triton', f'2.{n}.0')} for torch 2.{n}" for n in range(6, 13))
        return f"Install the {name} that your torch pins: {', '.join(pairs)}."

    def wheel(self) -> str:
        """How to get a published wheel, if any is known."""
        package = self._package
        if not package:
            return ""
        if package.wheels and self._setup.system == "macos":
            return ""
        if package.linux_only and self._setup.system == "windows":
            return f"{package.name} does not support Windows, so use WSL2."
        return matching_wheel(package, self._setup) or self._pinned_release(package)

    def refit(self) -> str:
        """How to get the package for this torch, the cheapest way first."""
        wheel = self.wheel() or f"Install a wheel of {self.package()} made for {self.torch()}."
        if "pip install" in wheel:
            return f"{wheel} {self.build()}"
        if self._package and self._package.pins_torch and self._setup.system == "linux":
            reinstall = f"`pip install --force-reinstall {self.requirement()}`"
            pinned = f"Each release pins its own torch, and {reinstall} installs the two together."
            return f"{pinned} Do not change torch afterwards. {self.build()}"
        return f"{wheel} Or compile it again: `{self.compile_again()}`. {self.build()}"

    def compile_again(self) -> str:
        """pip would otherwise take the same wheel again, from its cache or from PyPI."""
        options = "--force-reinstall --no-deps --no-cache-dir"
        wanted = self.requirement()
        if "/" not in wanted:
            options += f" --no-binary {wanted}"
        command = f"pip install {options} --no-build-isolation {wanted}"
        variable = self._package and self._setup.system == "linux" and self._package.force_build
        return f"{variable}=TRUE {command}" if variable else command

    def build(self) -> str:
        """The cuwheels command, unless what is known shows that it would be refused."""
        if self._may_build:
            with suppress(BadInput):
                name = self._package.name if self._package else "PACKAGE"
                return offer_build(name, self._setup)
        return ""

    def build_without_tools(self) -> str:
        build = self.build()
        return (
            build and f"cuwheels needs no nvcc, compiler or torch of yours at build time. {build}"
        )

    def _advisor(self, refit: str = "") -> NvidiaAdvisor:
        return NvidiaAdvisor(self._setup, self.package(), refit)

    def _component(self) -> Component:
        component = (
            component_of_library(self._values.get("library", ""))
            or component_of_symbol(self._values.get("symbol", ""))
            or component_of_header(self._values.get("header", ""))
        )
        assert component, "the signature must match only names in the table"
        return component

    def _pinned_release(self, package: Package) -> str:
        example = release_for_torch(package.name, "2.8.0")
        if not (example and package.torch_index) or self._setup.torch:
            return ""
        return (
            "Install the release that goes with your torch, from the index that torch came from, "
            f"as in `pip install {package.name}=={example}` for torch 2.8.0."
        )


def finding_for(
    signature: Signature, line: Line, values: Mapping[str, str], may_build: bool
) -> Finding:
    values = dict(values)
    if signature.package:
        values["package"] = signature.package
    if signature.library:
        values["library"] = signature.library
    phrases = Phrases(line, values, may_build, signature.needs)
    cause, fix = (_sentence(text, phrases) for text in (signature.cause, _fix(signature, line)))
    if "pip" in fix and "python_embeded" in line.around:
        fix += _PORTABLE_PIP
    is_warning = signature.role in (Role.WARNING, Role.NOTICE)
    return Finding(signature.code, cause, fix, "warning" if is_warning else "error")


def _fix(signature: Signature, line: Line) -> str:
    system = system_of(line)
    if system == "macos" and not signature.system:
        if signature.macos:
            return signature.macos
        if signature.code in _NEED_CUDA:
            return _NO_CUDA_ON_MAC
    if system == "windows" and signature.windows:
        return signature.windows
    return signature.fix


def _sentence(template: str, phrases: Phrases) -> str:
    text = " ".join(template.format_map(phrases).split())
    if not text.startswith(("the ", "your ", "this ")):
        return text
    return text[0].upper() + text[1:]


def _gpus(text: str | None) -> tuple[Arch, ...]:
    with suppress(BadInput):
        return (parse_arch(text.replace(", ", ".")).gpu,) if text else ()
    return ()
