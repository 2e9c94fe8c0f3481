from django.conf import settings
from redis import AuthenticationError, RedisError

from tracker.doctor.findings import Finding, Level, quoted
from workers.broker import TRUST_REMEDY, connect, distrust
from workers.errors import SettingError


def check() -> Finding:
    if not settings.REDIS_URL:
        return Finding(Level.OK, "broker", "In memory, as REDIS_URL is not set.")
    try:
        with connect(settings.REDIS_URL) as client:
            client.set("allclose.doctor", "", px=1)  # a replica, or one that is full, still answers a ping
    except SettingError as error:
        return Finding(Level.BROKEN, "broker", "REDIS_URL cannot be used.", str(error))
    except AuthenticationError:
        return Finding(Level.BROKEN, "broker", "Redis refuses the password.", "Mend the password in REDIS_URL.")
    except RedisError as error:
        if problem := distrust(error):
            return Finding(Level.BROKEN, "broker", problem, TRUST_REMEDY)
        remedy = "Start Redis, or mend REDIS_URL. Jobs wait meanwhile, and none is lost."
        return Finding(Level.BROKEN, "broker", f"Redis takes no messages: {quoted(error)}", remedy)
    return Finding(Level.OK, "broker", "Redis takes messages.")
