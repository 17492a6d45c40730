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
  .scrolls { overflow-x: auto; }
  table { border-collapse: collapse; width: 100%; font-size: .8rem; overflow-wrap: normal;
          font-variant-numeric: tabular-nums; }
  th, td { padding: .35rem .4rem; text-align: right; border-bottom: 1px solid #e1e7e3; }
  td { white-space: nowrap; }
  th { vertical-align: bottom; border-bottom: 2px solid #22302a; }
  th:nth-child(-n+2), td:nth-child(-n+2) { text-align: left; white-space: normal; min-width: 7rem; }
  tr.headline { background: #eaf4ed; font-weight: 600; }
  dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1rem; font-size: .88rem; }
  dt { color: #59665f; }
  dd { margin: 0; }
  img { display: block; width: 100%; }
  pre { background: #f4f7f5; padding: 1rem; overflow-x: auto; font-size: .82rem; }
</style>
<p class="subject">{{ subject }}</p>
<h1>{{ sentence }}</h1>
{% for warning in warnings %}<p class="warning">{{ warning }}</p>{% endfor %}
<div class="scrolls"><table>
  <tr>{% for title in rows[0] %}<th scope="col">{{ title }}</th>{% endfor %}</tr>
  {% for row in rows[1:] %}
  <tr{% if loop.index0 == headline and rows | length > 2 %} class="headline"{% endif %}>
    {%- for cell in row %}<td>{{ cell }}</td>{% endfor -%}
  </tr>
  {% endfor %}
</table></div>
<p class="note">Accuracy is on the test split, as the mean of the last five rounds, ± one standard
deviation over seeds. Differences are in points, paired by seed, against {{ baseline }}, with a 95%
t interval. Instability is the standard deviation of the round-to-round change in the second half of
a run. Balanced accuracy, macro-F1 and AUC are those of the last round.</p>
{% for remark in remarks %}<p class="note">{{ remark }}</p>{% endfor %}
<h2>What ran</h2>
<dl>{% for topic, text in overview.facts.items() %}<dt>{{ topic }}</dt><dd>{{ text }}</dd>
{% endfor %}{% for remark in overview.remarks %}<dt>Note</dt><dd>{{ remark }}</dd>{% endfor %}</dl>
{% for exhibit, picture in exhibits %}
<h2>{{ exhibit.title }}</h2>
<p class="note">{{ exhibit.caption }}</p>
<img alt="{{ exhibit.title }}" src="data:image/png;base64,{{ picture }}">
{% endfor %}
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
