SELECT fruit, count(*) AS years, max(crates) AS best
FROM Year
GROUP BY fruit
HAVING years >= :LEAST
ORDER BY best DESC
