"""The page's markup. It lives in Python because a Flower app bundle takes no HTML files."""

PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Hedgerow: {{ subject }}</title>
<style>
  body { font: 16px/1.5 system-ui, sans-serif; color: #22302a; background: #fff;
         max-width: 72rem; margin: 0 auto; padding: 2rem 1rem; overflow-wrap: anywhere; }
  h1 { font-size: clamp(1.2rem, 3vw, 1.65rem); line-height: 1.3; margin: .3rem 0 1.4rem; }
  h2 { font-size: 1.15rem; margin: 2.6rem 0 .2rem; }
  .subject { color: #2f7d52; font-weight: 600; margin: 0; }
  .note { color: #59665f; font-size: .88rem; margin: .4rem 0; }
  .warning { border-left: 3px solid #d55e00; padding-left: .7rem; }
  .excluded { background: #fdf0e6; border-left: 4px solid #d55e00; padding: .6rem .8rem;
              margin: .7rem 0; font-weight: 600; }
  .scrolls { overflow-x: auto; }
  table { border-collapse: collapse; width: 100%; font-size: .82rem; overflow-wrap: normal;
          font-variant-numeric: tabular-nums; }
  th, td { padding: .35rem .45rem; text-align: right; border-bottom: 1px solid #e1e7e3; }
  td { white-space: nowrap; }
  th { vertical-align: bottom; border-bottom: 2px solid #22302a; }
  .text { text-align: left; white-space: normal; min-width: 6.5rem; overflow-wrap: anywhere; }
  .reason { min-width: 16rem; padding-left: 1.2rem; }
  tr.best { background: #eaf4ed; font-weight: 600; }
  tr.out { background: #fdf0e6; }
  dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1rem; font-size: .88rem; }
  dt { color: #59665f; }
  dd { margin: 0; }
  summary { cursor: pointer; margin: .5rem 0; }
  figure { margin: 0; }
  svg { display: block; width: 100%; height: auto; min-width: 42rem; max-width: 58rem; }
  svg text { font-family: "DejaVu Sans", Verdana, system-ui, sans-serif !important; }
  pre { background: #f4f7f5; padding: 1rem; overflow-x: auto; font-size: .82rem; }
  .hint { display: none; }
  @media (max-width: 44rem) { .hint { display: block; } }
  @media (min-width: 70rem) { .text { min-width: 9rem; } }
  @media print { svg { min-width: 0; } figure { break-inside: avoid; } }
</style>
{% macro table(header, body, marked=[], mark="") %}
{% set kinds = {"Condition": "text", "Method": "text", "Client": "text", "Reason": "text reason"} %}
<div class="scrolls"><table>
<tr>{% for title in header %}<th scope="col" class="{{ kinds[title] }}">{{ title }}</th>
{% endfor %}</tr>
{% for row in body %}
<tr{% if loop.index0 in marked %} class="{{ mark }}"{% endif %}>
{%- for cell in row %}{% set kind = kinds[header[loop.index0]] %}
<td{% if kind %} class="{{ kind }}"{% endif %}>{{ cell }}</td>{% endfor -%}
</tr>
{% endfor %}
</table></div>
{% endmacro %}
<p class="subject">{{ subject }}</p>
{% for line in excluded %}<p class="excluded">{{ line }}</p>{% endfor %}
<h1>{{ sentence }}</h1>
{% for warning in warnings[:3] %}<p class="warning">{{ warning }}</p>{% endfor %}
{% if warnings[3:] %}<details><summary>More warnings</summary>
{% for warning in warnings[3:] %}<p class="warning">{{ warning }}</p>{% endfor %}</details>
{% endif %}
<p class="note hint">Tables and figures scroll sideways.</p>
{{ table(rows[0], rows[1:], winners, "best") }}
<p class="note">Figures are in % unless named otherwise.
{{ metrics.main.title }} is on the test split, as the mean of the last five
rounds{% if run_count > cells | length %}, ± one standard deviation over seeds
{%- endif %}.
{% if cells | length > 1 %}
Differences are in points, paired by seed, against {{ baseline }}, with a 95% t interval where there
are several seeds.{% if winners %} Green marks the method that is ahead.{% endif %}

{% endif %}
Instability is the standard deviation of the round-to-round change in the second half of a run.
These are from the last round: {{ metrics.others | map(attribute="name") | join(", ") }}.</p>
{% for remark in remarks %}<p class="note">{{ remark }}</p>{% endfor %}
{% macro clients() %}
<h2>The clients</h2>
{% if run_count > 1 %}<p class="note">In the run of {{ run_name }}.</p>{% endif %}
{% for finding in findings %}<p>{{ finding }}</p>{% endfor %}
{{ table(sites[0], sites[1:most_sites + 1], range(excluded_count), "out") }}
{% if sites | length > most_sites + 1 %}
<details><summary>The other {{ "{:,}".format(sites | length - most_sites - 1) }}</summary>
{{ table(sites[0], sites[most_sites + 1:], range(excluded_count - most_sites), "out") }}</details>
{% endif %}
<p class="note">Dropped counts the rounds in which a client replied. Shaded clients were excluded:
dropped in at least half of those, or in the last three.
{% if "Personal" in sites[0] %}
The figures are each client's {{ metrics.main.name }} on examples that it held out, with its own
labels: for the published model, for that model fine-tuned there, and for one trained there alone.
Gain is personal minus alone.
On few examples, a few points are chance. A client with one example has no figures.
{% endif %}</p>
{% endmacro %}
{% if findings or excluded %}{{ clients() }}{% endif %}
{% for exhibit, drawing in exhibits %}
<h2>{{ exhibit.title }}</h2>
<p class="note">{{ exhibit.caption }}</p>
<figure class="scrolls" aria-label="{{ exhibit.title }}">{{ drawing }}</figure>
{% endfor %}
{% if has_drops and not (findings or excluded) %}{{ clients() }}{% endif %}
<h2>What ran</h2>
<dl>{% for topic, text in overview.facts.items() %}<dt>{{ topic }}</dt><dd>{{ text }}</dd>
{% endfor %}{% for remark in overview.remarks %}<dt>Note</dt><dd>{{ remark }}</dd>{% endfor %}</dl>
<h2>Runs</h2>
<details><summary>The folder of each</summary><div class="scrolls"><table>
  {% for cell in cells %}{% for seed, run in cell.runs.items() %}
  <tr><td>{{ cell.condition }}</td><td>{{ cell.method }}</td><td>seed {{ seed }}</td>
    <td>{{ run.path.name }}</td></tr>
  {% endfor %}{% endfor %}
</table></div></details>
<details><summary>The settings of {{ run_name }}</summary><pre>{{ settings }}</pre></details>
<p class="note">{{ versions }}</p>
</html>
"""
