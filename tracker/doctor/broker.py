from django.conf import settings
from redis import AuthenticationError, Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from tracker.doctor.findings import Finding, Level, quoted

SECONDS_TO_ANSWER = 2


def check() -> Finding:
    if not settings.REDIS_URL:
        return Finding(Level.OK, "broker", "In memory, as REDIS_URL is not set.")
    url = settings.REDIS_URL.replace("redis+socket://", "unix://")  # Celery's name for it
    limits = {"socket_timeout": SECONDS_TO_ANSWER, "socket_connect_timeout": SECONDS_TO_ANSWER}
    try:
        with Redis.from_url(url, retry=Retry(NoBackoff(), 0), **limits) as client:
            client.set("allclose.doctor", "", px=1)  # a replica, or one that is full, still answers a ping
    except (TypeError, ValueError):  # its text may show part of the password
        remedy = "Write it as redis://:PASSWORD@HOST/0, with the password percent-encoded."
        return Finding(Level.BROKEN, "broker", "REDIS_URL cannot be read.", remedy)
    except AuthenticationError:
        return Finding(Level.BROKEN, "broker", "Redis refuses the password.", "Mend the password in REDIS_URL.")
    except RedisError as error:
        remedy = "Start Redis, or mend REDIS_URL. Jobs wait meanwhile, and none is lost."
        return Finding(Level.BROKEN, "broker", f"Redis takes no messages: {quoted(error)}", remedy)
    return Finding(Level.OK, "broker", "Redis takes messages.")
