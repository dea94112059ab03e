"""rq-dashboard's templates, patched as they load."""

from collections.abc import Callable

from jinja2 import Environment, PackageLoader

from lanework.values.errors import ConfigError

_EMPTYING = (
    "{% if registry_name == 'queued' %}cancel all the queued, deferred and scheduled jobs of this queue"
    "{% else %}delete all the {{ registry_name }} jobs of this queue{% endif %}"
)
_PATCHES = {
    "base.html": {
        '<script type="text/javascript">': '<script nonce="{{ script_nonce() }}">',
        "url_for('static', filename='favicon.ico')": "url_for('rq_dashboard.favicon')",
        'content="initial-scale=1.0"': 'content="width=device-width, initial-scale=1"',
        "</head>": (
            """<link rel="stylesheet" href="{{ url_for('static', filename='rq.css') }}">"""
            "{% if not can_change() %}"
            "<style>[id$=-btn], [data-role$=-btn] { display: none !important }</style>{% endif %}</head>"
        ),
        '<div class="container">': (
            '<div class="container"><p id="refusal" class="alert alert-danger" role="alert" hidden></p>'
            '<p id="stale" class="alert alert-danger" hidden>This page could not be refreshed, '
            "so its numbers are out of date.</p>"
        ),
    },
    "navbar.html": {
        "</ul>": (
            """<li class="nav-item"><a href="{{ url_for('pages.overview') }}" class="nav-link">"""
            "Lanework overview</a></li></ul>"
        ),
    },
    "jobs.html": {
        "$('<div/>').text(d.description).html()": "d.description",
        "$('<div/>').text(d.exc_info).html()": "d.exc_info",
        "Remove all jobs from this queue": f"This will {_EMPTYING}",
        "all the queued jobs": "all the {{ registry_name }} jobs",
    },
    "job.html": {
        "JSON.stringify(d.result, null, 2)": "d.result",
        "</h2>": """</h2><p><a href="{{ url_for('pages.job', job_id=id) }}">Timeline and steps</a></p>""",
    },
    "workers.html": {'title ="RQ ': 'title="', "<%= d.name %>": "<%= d.name %> <%= d.remark %>"},
    "scripts/jobs.js": {
        "'{{ queue.name }}'": "{{ queue.name|tojson }}",
        "modalConfirm('empty'": f"modalConfirm('{_EMPTYING}'",
    },
    "scripts/dashboard.js": {
        'var CSRF = getCookie("_csrf_token");': """var CSRF = {{ csrf_token()|tojson }};
            $(document).ajaxError(function(event, reply, request) {
                if (request.type === 'POST') {
                    var reason = reply.responseText || 'The server did not answer.';
                    $('#refusal').text(reason).prop('hidden', false);
                } else {
                    $('#stale').prop('hidden', false);
                }
            }).ajaxSuccess(function() { $('#stale').prop('hidden', true); });""",
    },
}


class PatchedTemplates(PackageLoader):
    def __init__(self) -> None:
        super().__init__("rq_dashboard")

    def get_source(
        self, environment: Environment, template: str
    ) -> tuple[str, str, Callable[[], bool] | None]:
        source, path, is_current = super().get_source(environment, template)
        for old, new in _PATCHES.get(template.removeprefix("rq_dashboard/"), {}).items():
            if old not in source:
                raise ConfigError(f"Lanework does not know this {template}. Install rq-dashboard 0.9.0.")
            source = source.replace(old, new)
        # In Underscore's templates, <%= inserts HTML and <%- inserts text.
        return source.replace("<%=", "<%-"), path, is_current
