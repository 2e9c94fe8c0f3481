from django.http import HttpResponse
from django.utils.http import content_disposition_header


def download(content: bytes | str, name: str, content_type: str = "application/octet-stream") -> HttpResponse:
    disposition = content_disposition_header(as_attachment=True, filename=name) or ""
    return HttpResponse(content, content_type=content_type, headers={"Content-Disposition": disposition})
