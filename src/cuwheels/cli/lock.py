from cuwheels.cache import Cache
from cuwheels.cli import options
from cuwheels.cli.display import Display
from cuwheels.cli.output import show
from cuwheels.inputs.locking import Locker
from cuwheels.inputs.network import share_settings
from cuwheels.plan import check_python_version
from cuwheels.spec.catalog import DEFAULT_STACK, load_recipe, load_stack, recipe_names


def lock(
    *recipes: str, stack: options.StackOption = DEFAULT_STACK, python: options.PythonOption = None
) -> None:
    """Pin a stack's toolchain and its recipes' requirements by hash.

    Only locks that are missing, or whose recipe or stack has changed, are written. To move to
    newer packages, delete the lock first. With no recipe named, all are locked.

    Example: `cuwheels lock flash-attn --python 3.13`
    """
    stack_file = load_stack(stack)
    recipe_files = [load_recipe(name) for name in recipes or recipe_names()]
    pythons = [check_python_version(python)] if python else stack_file.stack.pythons
    share_settings()
    with Display() as display:
        locker = Locker(stack_file, Cache.default(), display, refresh_stale=True)
        for version in pythons:
            for recipe_file in recipe_files:
                locker.locks(recipe_file, version)
    show(str(stack_file.lock_folder))
