from teletensor._attachment import Attachment


class Files:
    def __init__(self, attachment: Attachment) -> None:
        pass
