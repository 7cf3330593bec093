package bench

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// plotSpread draws the median time against fleet size as SVG, with a bar over
// the middle half of the trials.
func plotSpread(serf, ours []spread) string {
	const left, right, top, bottom, gridLines = 70.0, 540.0, 60.0, 320.0, 5
	quartiles := func(s spread) (low, high float64) {
		sorted := slices.Sorted(slices.Values(s.millis))
		return sorted[len(sorted)/4], sorted[len(sorted)*3/4]
	}
	var highest float64
	for _, s := range slices.Concat(serf, ours) {
		_, high := quartiles(s)
		highest = max(highest, high)
	}
	step := math.Ceil(highest/gridLines/50) * 50
	x := func(nodes int) float64 { return left + (right-left)*float64(nodes)/float64(ours[len(ours)-1].nodes) }
	y := func(millis float64) float64 { return bottom - (bottom-top)*millis/(step*gridLines) }

	var svg strings.Builder
	text := func(x, y float64, anchor, colour, words string) {
		fmt.Fprintf(&svg, "<text x='%.0f' y='%.0f' text-anchor='%s' fill='%s'>%s</text>\n", x, y, anchor, colour, words)
	}
	line := func(x1, y1, x2, y2 float64, colour string) {
		fmt.Fprintf(&svg, "<line x1='%.0f' y1='%.0f' x2='%.0f' y2='%.0f' stroke='%s' stroke-width='1.5'/>\n", x1, y1, x2, y2, colour)
	}
	series := func(name, colour string, points []spread) {
		for i, s := range points {
			low, high := quartiles(s)
			px, py := x(s.nodes), y(median(s.millis))
			if i > 0 {
				line(x(points[i-1].nodes), y(median(points[i-1].millis)), px, py, colour)
			}
			line(px, y(low), px, y(high), colour)
			fmt.Fprintf(&svg, "<circle cx='%.0f' cy='%.0f' r='4' fill='%s'/>\n", px, py, colour)
			text(px-7, py-8, "end", colour, fmt.Sprintf("%.0f", median(s.millis)))
			if i == len(points)-1 {
				text(px+12, py+4, "start", colour, name)
			}
		}
	}

	svg.WriteString("<svg xmlns='http://www.w3.org/2000/svg' width='680' height='380' font-family='sans-serif' font-size='13'>\n")
	svg.WriteString("<rect width='680' height='380' fill='white'/>\n")
	text(left, 30, "start", "#222", "Time until every node has a change: median, and the middle half of trials")
	for i := range gridLines + 1 {
		millis := step * float64(i)
		line(left, y(millis), right, y(millis), "#e4e4e4")
		text(left-8, y(millis)+4, "end", "#555", fmt.Sprintf("%.0f ms", millis))
	}
	for _, s := range ours {
		text(x(s.nodes), bottom+20, "middle", "#555", fmt.Sprint(s.nodes))
	}
	text((left+right)/2, bottom+44, "middle", "#555", "nodes")
	series("Serf user event", "#b45309", serf)
	series("trustctl host key", "#1d4ed8", ours)
	return svg.String() + "</svg>\n"
}
