from .client import RemoteEngine as RemoteEngine
from .errors import RemoteError as RemoteError
from .server.process import ServerProcess as ServerProcess
from .server.server import Server as Server
