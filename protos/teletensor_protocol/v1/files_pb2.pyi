from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class FileRequest(_message.Message):
    __slots__ = ["attachment"]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    attachment: str
    def __init__(self, attachment: _Optional[str] = ...) -> None: ...

class FileResponse(_message.Message):
    __slots__ = []
    def __init__(self) -> None: ...
