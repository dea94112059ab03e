"""An `asyncio.TaskGroup` wraps what its tasks raise, and must not hide what that means for the job."""


def leaves(error: BaseException) -> list[BaseException]:
    """The errors inside a group, however it nests, or else the error itself."""
    found, pending = [], [error]
    while pending:
        if isinstance(each := pending.pop(), BaseExceptionGroup):
            pending += reversed(each.exceptions)
        else:
            found.append(each)
    return found
